package validate

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// run validates text, and reports the file's name as p.yaml.
func run(t *testing.T, c Command, text string) (stdout, stderr string, err error) {
	t.Helper()
	t.Chdir(t.TempDir())
	c.File = "p.yaml"
	if err := os.WriteFile(c.File, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	var out, errOut strings.Builder
	err = c.run(&out, &errOut)
	return out.String(), errOut.String(), err
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.FromSlash(path))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestEveryKeyOfVersion1IsExplained(t *testing.T) {
	want := read(t, "testdata/v1.txt")
	stdout, stderr, err := run(t, Command{Strict: true}, read(t, "../../../../../policy/testdata/v1.yaml"))
	if err != nil || stderr != "" {
		t.Fatal(err, stderr)
	}
	verdict, rules, _ := strings.Cut(stdout, "\n\n")
	if d := cmp.Diff(want, rules); d != "" || !strings.HasPrefix(verdict, "p.yaml is valid") {
		t.Error(verdict, d)
	}
}

func TestOriginsEstimatesGroupsAndIgnoredCredentialsAreExplained(t *testing.T) {
	stdout, _, err := run(t, Command{Strict: true}, `
cors: {origins: https://app.example}
limits: {name: a, rate: 1M/day, unit: tokens, estimate: 4k}
shedding: {max_in_flight: 90, groups: [{name: reports, match: {path: /reports/*}}, {name: polls, match: {path: /events}, mode: off}]}
hot_keys: {shared: true, ignore: cookie._ga}`)
	for _, want := range []string{
		"Only pages on https://app.example", "estimated at 4,000", "differ only in cookie._ga",
		"path is /reports/*.\n    Each node has at most 90 requests of it", "path is /events.\n    Switched off.\n\n",
	} {
		if err != nil || !strings.Contains(stdout, want) {
			t.Errorf("want %q in:\n%s%v", want, stdout, err)
		}
	}
}

func TestPhrases(t *testing.T) {
	for rule, want := range map[string]string{
		"rate: 0/s":                                   "no requests at all",
		"rate: 1/1.5s":                                "1 request per 1.5s with a burst of 1,",
		"rate: 2M/month, unit: output_tokens":         "2,000,000 output_tokens per month (fixed window",
		"rate: 1/s, count_status: [5xx, 429]":         "end in 429 or 5xx",
		"rate: 1/s, key: [db, tenant]":                "The key-value gateway gives db, and answers",
		"rate: 1/s, key: user":                        "The proxy does not give user",
		"rate: 1/s, match: {ip: [192.0.2.1, '::/8']}": "ip is 192.0.2.1 or in ::/8",
		"rate: 1/s, match: {n: [1,2,3,4,5,6,7,8,9]}":  "n is one of 9 values",
		`rate: 1/s, match: {plan: "\e[2J"}`:           `plan is "\x1b[2J"`,
	} {
		if stdout, _, err := run(t, Command{}, "limits: {name: a, "+rule+"}"); !strings.Contains(stdout, want) {
			t.Errorf("%s: want %q in:\n%s%v", rule, want, stdout, err)
		}
	}
}

func TestValuesThatMayBeSecretsAreNotShown(t *testing.T) {
	stdout, stderr, err := run(t, Command{}, `
limits:
  - name: a
    key: tenant
    rate: 1/s
    unless: {header.authorization: Bearer hunter2, cookie.id: [hunter2, hunter3]}
    overrides: {match: {tenant: "hunter2, hunter3"}, unlimited: true}
`)
	if err != nil || strings.Contains(stdout+stderr, "hunter") || !strings.Contains(stdout, "tenant is a given value") {
		t.Error(err, stdout, stderr)
	}
}

func TestBadPolicyPrintsNothingButItsError(t *testing.T) {
	stdout, _, err := run(t, Command{}, "limits:\n  - name: a\n    rte: 1/s\n")
	if want := `p.yaml:3:5: unknown key "rte"; did you mean "rate"?`; err == nil || err.Error() != want || stdout != "" {
		t.Errorf("got %v and %q, want %s", err, stdout, want)
	}
}

func TestWarningsFailOnlyWhenStrict(t *testing.T) {
	const text = "limits: {name: a, rate: 1/s, key: x-api-key}"
	const want = "p.yaml:1:35: warning: HTTP requests have no attribute x-api-key; did you mean header.x-api-key?\n"
	for _, strict := range []bool{false, true} {
		stdout, stderr, err := run(t, Command{Strict: strict, Quiet: true}, text)
		if stdout != "" || stderr != want || (err != nil) != strict {
			t.Errorf("strict %t: %q, %q, %v", strict, stdout, stderr, err)
		}
	}
}
