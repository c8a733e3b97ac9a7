package policy_test

import (
	"strings"
	"testing"

	"github.com/headgate-go/headgate/policy"
)

func TestWarningsForTheKeyValueGateway(t *testing.T) {
	for match, want := range map[string]string{
		`{command: [keys, FlushAll], kind: Write, key: "a:*", db: "0", user: u, client: c}`: "",
		`{kind: invoice}`:           "",
		`{command: CONFIG SET}`:     "subcommand: SET",
		`{command: select}`:         "no rule on SELECT",
		`{kind: writes}`:            "read, write or other",
		`{cmd: KEYS}`:               "did you mean command?",
		`{command: GET, keys: "*"}`: "did you mean key?",
	} {
		p, err := policy.Parse("policy.yaml", []byte("limits: [{name: a, rate: 0/s, match: "+match+"}]"))
		if err != nil {
			t.Fatal(err)
		}
		warnings := p.Warnings()
		if (len(warnings) == 0) != (want == "") || want != "" && !strings.Contains(warnings[0].Cause, want) {
			t.Errorf("%s: got %v, want %q", match, warnings, want)
		}
	}
}
