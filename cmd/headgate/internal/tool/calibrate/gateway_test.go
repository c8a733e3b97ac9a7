package calibrate

import (
	"fmt"
	"math"
	"strings"
	"testing"
)

// gatewayLog has ranges that take 0.004 ms and 0.001 ms a row, scripts that always
// take 2 ms, and lines that must not count.
func gatewayLog() string {
	var log strings.Builder
	line := func(format string, args ...any) {
		fmt.Fprintf(&log, `{"headgate":1,"duration_ms":90,"decision":"allowed",`+format+"}\n", args...)
	}
	line(`"command":"LRANGE","backend_ms":0.004`)
	line(`"command":"KEYS","bytes":9,"backend_ms":0.004`)
	for i := 1; i <= 50; i++ {
		line(`"command":"LRANGE","bytes":%d,"rows":%d,"backend_ms":%.3f`, i*i, 20*i, 0.004+0.02*float64(i))
		line(`"command":"GET","bytes":30,"rows":1,"backend_ms":0`)
		line(`"command":"LRANGE","cached":true,"bytes":5000`)
		line(`"method":"GET","bytes":30,"backend_ms":80`)
	}
	for range minSamples {
		line(`"command":"EVALSHA","bytes":80,"rows":1,"backend_ms":2`)
	}
	return log.String()
}

func TestTheGatewaysLogIsFittedToTheStoresTime(t *testing.T) {
	rules, report := costs(t, Command{By: "command", Unit: 0.001}, gatewayLog())
	if len(rules) != 3 || !strings.Contains(report, "60 of its 210 lines") {
		t.Fatalf("want rules for LRANGE, EVALSHA and the rest:\n%s", report)
	}
	ranges, scripts, rest := rules[0], rules[1], rules[2]
	if math.Abs(ranges.Base-4) > 0.01 || math.Abs(ranges.PerRow-1) > 0.01 || ranges.PerMS != 0 || scripts.Base != 2000 || len(rest.Match) > 0 {
		t.Errorf("the weights are wrong:\n%s", report)
	}
}

func TestNoCommandIsFree(t *testing.T) {
	var log strings.Builder
	for rows := 100; rows < 200; rows++ {
		fmt.Fprintf(&log, `{"headgate":1,"decision":"allowed","command":"LRANGE","rows":%d,"backend_ms":%d}`+"\n", rows, rows)
	}
	if rules, report := costs(t, Command{Unit: 0.01}, log.String()); rules[0].Base != 0.1 {
		t.Errorf("want a base of one microsecond:\n%s", report)
	}
}

func TestALogWithoutTimedCommandsIsExplained(t *testing.T) {
	_, err := calibrate(Command{}, `{"headgate":1,"decision":"allowed","command":"GET","bytes":30,"backend_ms":0}`)
	if err == nil || !strings.Contains(err.Error(), "fast commands such as GET") {
		t.Errorf("got %v", err)
	}
}
