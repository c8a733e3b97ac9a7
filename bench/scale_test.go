package bench

import (
	"fmt"
	"strings"
	"testing"

	"github.com/headgate-go/headgate/limit"
)

// BenchmarkScale shows what ten times the keys, rules or connections cost.
func BenchmarkScale(b *testing.B) {
	b.Run("keys", func(b *testing.B) {
		var contenders []contender
		for _, keys := range []int{30_000, 300_000, 3_000_000} {
			open := func(b *testing.B, p path) decide { return headgateLimiter(b, p.config(), limit.Options{MaxKeys: keys}) }
			contenders = append(contenders, inProcess(b, entrant{fmt.Sprint(keys), open}, uniform(keys), 1, allowPath))
		}
		run(b, []metric{nanos, keyBytes}, contenders...)
	})
	b.Run("rules", func(b *testing.B) {
		var contenders []contender
		for _, routes := range []int{10, 100, 1000} {
			var rules strings.Builder
			rules.WriteString("limits:\n")
			for i := range routes {
				fmt.Fprintf(&rules, "  - {name: route-%d, match: {path: /routes/%[1]d/*}, key: ip, rate: 1000000000/s}\n", i)
			}
			d := entering(openGate(b, rules.String()), fmt.Sprintf("/routes/%d/item", routes-1))
			contenders = append(contenders, contender{fmt.Sprint(routes), oneKey().drive(b, 1, allowPath, d)})
		}
		run(b, []metric{nanos, allocations}, contenders...)
	})
	b.Run("connections", func(b *testing.B) {
		// So many connections overload the machine, and the shedder would refuse some.
		rules := strings.Replace(everyLayer, "shedding: {", "shedding: {mode: shadow, ", 1)
		proxy := headgateProxy(b, buildHeadgate(b), rules, startBackend(b))
		run(b, []metric{perSecond, serverCPU, resident}, coldReads.underWrk(b, "64", 64, proxy), coldReads.underWrk(b, "640", 640, proxy))
	})
}
