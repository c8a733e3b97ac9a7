package policy_test

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

// inLimit puts lines after the third of a valid limit.
func inLimit(lines ...string) string {
	return "limits:\n  - name: a\n    rate: 1/s\n    " + strings.Join(lines, "\n    ") + "\n"
}

// refusals start with the position, and a ~ stands for any text.
var refusals = []struct{ text, want string }{
	{"", "1:1: the file is empty"},
	{"# nothing yet\n---\n", "1:1: the file is empty"},
	{"version: 1\n---\nlimits: []", "2:1: a policy is one YAML document"},
	{"- name: a", "1:1: expected keys and values"},
	{"version: 2", "1:10: version must be 1"},
	{"limts: []", `1:1: unknown key "limts"; did you mean "limits"?`},
	{"rules: []", `1:1: unknown key "rules"; did you mean "limits"?`},
	{"banana: 1", `1:1: unknown key "banana"; expected one of client_ip_header, cors, costs,`},
	{"limits:\n\t- name: a", "2:1: ~not tabs"},
	{"limits: [{name: a\n", "2:1: ~from line 1; close the bracket"},
	{"version: 1\nheaders: caf\xe9 noir", "2:14: ~save the file as UTF-8"},
	{"version:\u00a01\nlimits: []", "2:7: ~no-break space"},
	{"headers: draft-13", `1:10: unknown headers "draft-13"; did you mean`},
	{"trusted_proxies: [10.0.0.0/8, 10.0.0.0/33]", "1:31: expected an address or a CIDR"},
	{"ipv6_prefix: 200", "1:14: ipv6_prefix must be from 1 to 128"},
	{"priorities: {class: urgent}", "1:21: ~expected one of normal, critical, high, low"},
	{"priorities: {class: low, match: {Priority: low}}", "1:13: ~cannot match on it"},
	{"costs: {base: .nan}", "1:15: base must be a number"},
	{"costs: {per_kb: 1}", `1:9: ~did you mean "per_kib"?`},
	{"shedding: true", "1:11: shedding must be {} for the defaults"},
	{"shedding: {caller: path.id}", "1:20: no path ~ captures path.id"},
	{"hot_keys: {name: a}", "1:11: ~shared: true for callers with the same credentials"},
	{"hot_keys: {shared: true, key: ip}", "1:20: ~remove one"},
	{"hot_keys: {shared: true, ttl: 3}", "1:31: ttl must be a duration with its unit"},
	{"hot_keys: {shared: true, threshold: 0/s}", "1:37: threshold must be above zero"},
	{"hot_keys: {shared: true, max_bytes: '1,5MB'}", "1:37: max_bytes must be a size"},
	{"hot_keys: {shared: true, ignore: cookie}", "1:34: ~header.cookie is every cookie"},
	{"hot_keys: {shared: true, ignore: cookie._ga_*}", "1:34: ignore takes whole names"},
	{"hot_keys: {key: cookie.sid, ignore: Cookie.sid}", "1:37: cookie.sid is in this rule's key"},
	{"cors: {origins: '*'}", "1:17: ~remove cors"},
	{"cors: {origins: app.example}", "1:17: an origin is a scheme"},
	{"cors: {origins: 'https://*.'}", "1:17: an origin is a scheme"},
	{"cors: {origins: 'https://app.example:'}", "1:17: an origin is a scheme"},
	{"cors: {origins: https://app.example/login}", "1:17: an origin is a scheme"},
	{"cors: {origins: 'https://a.example, https://b.example'}", "1:17: ~write several as a list"},
	{"shedding: {groups: {match: {path: /a}}}", "1:20: this group has no name"},
	{"shedding: {groups: [{name: a}, {name: A}]}", "1:39: duplicate name"},
	{inLimit("estimate: 5"), "4:15: a request always counts as one"},
	{inLimit("unit: tokens", "estimate: 4.000"), "5:15: estimate must be written without that dot"},
	{"limits: {rate: 1/s}", "1:9: this limit has no name"},
	{"limits: {name: a}", `1:9: limit "a" needs a rate`},
	{`limits: {name: "a\r\nb", rate: 1/s}`, "1:16: a name goes into headers"},
	{"limits: {name: a, rate: 100}", "1:25: ~write 100/s"},
	{"limits: {name: a, rate: 1/day, burst: 5}", "1:39: ~set algorithm: token_bucket"},
	{"limits: {name: a, concurrent: 0}", "1:31: ~rate: 0/s"},
	{"limits: {name: a, concurrent: 1, count_status: 401}", "1:48: count_status does not go with concurrent"},
	{"limits: {name: a, rate:1/s}", "1:19: unknown key; put a space after the colon"},
	{inLimit("rate: 2/s"), `4:5: duplicate key "rate", already given on line 3`},
	{inLimit() + "  - {name: A, rate: 1/s}", `5:12: duplicate name "A"`},
	{inLimit("Burst: 2"), `4:5: unknown key "Burst"; did you mean "burst"?`},
	{inLimit("path: /a"), "4:5: ~belongs inside match"},
	{inLimit("match: {path: !/health }"), "4:19: YAML drops a leading !"},
	{inLimit("match: {method: ! GET}"), "4:21: YAML drops a leading !"},
	{"limits:\n\u00a0\u00a0- name: a", "2:1: this line has a no-break space"},
	{inLimit("key:"), "4:5: key has no value"},
	{inLimit("key: ip, path"), "4:10: ~write several as a list"},
	{inLimit("key: [ip, IP]"), "4:15: ip is listed twice"},
	{inLimit("key: header."), "4:10: a name must follow"},
	{inLimit("key: [ip, path.account]"), "4:15: no path in this rule's match captures path.account"},
	{inLimit("algorithm: sliding"), `4:16: ~did you mean "sliding_window"?`},
	{inLimit("concurrent: 2"), "3:11: rate does not go with concurrent"},
	{inLimit("status: 200"), "4:13: status must be from 400 to 599"},
	{inLimit("count_status: []"), "4:19: count_status must be at least one"},
	{inLimit("count_status: [401, 4010]"), "4:19: ~not 4010"},
	{inLimit("tolerance: 150%"), "4:16: tolerance must be a percentage up to 100"},
	{inLimit("max_delay: -1s"), "4:16: max_delay must be a duration"},
	{inLimit("unit: a=b"), "4:11: a unit is requests"},
	{inLimit("match: /a"), "4:12: match must be attributes and their values"},
	{inLimit("match: {path: []}"), "4:19: an empty list matches nothing"},
	{inLimit("match: {header.A: x, header.a: y}"), "4:36: header.a is given twice"},
	{inLimit("match: {method: GET|POST}"), "4:21: not an HTTP method"},
	{inLimit("match: {host: 'a.example:80'}"), "4:19: a host is matched without"},
	{inLimit("match: {IP: [10.0.0.1, 10.0.0.256]}"), "4:28: expected an address"},
	{inLimit("match: {priority: hgih}"), `4:23: ~did you mean "high"?`},
	{inLimit("match: {path: /a/{id}}"), "4:22: ~quote a value that holds one"},
	{inLimit("match: {path: '/a/{id}.json'}"), "4:19: a capture is a name in braces that fills a whole segment"},
	{inLimit("match: {path: '/{a}/{a}'}"), "4:19: this path captures {a} twice"},
	{inLimit("match: {user: *}"), "4:20: ~quote a pattern that starts with a star"},
	{inLimit("overrides:", "- {match: {a: b}}"), "5:7: this override changes nothing"},
	{inLimit("overrides:", "- {rate: 1/s, unlimited: true}"), "5:7: an unlimited override takes no rate"},
	{inLimit("overrides:", "- {concurrent: 1}"), "5:7: the limit is on a rate"},
	{"limits:\n- &a {name: a, rate: 1/s, burst: 2}\n- {<<: *a, name: b, algorithm: fixed_window}", "2:34: only a token bucket has a burst"},
}

func says(message, want string) bool {
	start, rest, _ := strings.Cut(want, "~")
	after, ok := strings.CutPrefix(message, "p.yaml:"+start)
	return ok && strings.Contains(after, rest)
}

func refuse(t *testing.T, text, want string) {
	t.Helper()
	p, err := policy.Parse("p.yaml", []byte(text))
	if _, ok := errors.AsType[*policy.Problem](err); !ok || p != nil || !says(err.Error(), want) {
		t.Errorf("%.200s\n got: %v\nwant: p.yaml:%s", text, err, want)
	}
}

func TestErrorsGivePositionCauseAndFix(t *testing.T) {
	for _, c := range refusals {
		refuse(t, c.text, c.want)
	}
}

func TestErrorsNeverRepeatASecret(t *testing.T) {
	for _, line := range []string{
		"match: {header.k: one, SECRET}",
		"match: {header.k: one, SECRET, SECRET}",
		"match: {header.k: 'sha256:SECRET'}",
		"match: {header.k: *SECRET}",
		"match: {header.k: !!int SECRET, a: []}",
		"match: {header.k: 'SECRET}",
		"match: {header.k: [[SECRET]]}",
		"match: {header.k:SECRET}",
		"match: {header.k: @SECRET}",
		"match: {ip: SECRET, path: '/SECRET/{'}",
		"match: SECRET",
		"header.k: SECRET",
		"SECRET: {rate: 5/s}",
		"overrides: {SECRET: 5/s}",
		"overrides: [SECRET]",
	} {
		_, err := policy.Parse("p.yaml", []byte(inLimit(strings.ReplaceAll(line, "SECRET", "sk_live_4eC39Hq"))))
		if err == nil || strings.Contains(err.Error(), "4eC39") {
			t.Errorf("%s: %v", line, err)
		}
	}
}

func TestOversizedPoliciesAreRefused(t *testing.T) {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n"
	for i := range 20 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 10))
	}
	refuse(t, bomb, "1:~over the limit of 1000000 values")
	refuse(t, "a: &a "+strings.Repeat("x", 100_000)+"\nb: ["+strings.Repeat("*a,", 200)+"]", "1:~or 16 MiB")
	refuse(t, "limits: &a [*a]", "1:~an alias refers to itself")
	refuse(t, "limits: "+strings.Repeat("[", 100_000), "1:~depth")
	refuse(t, "version: 1\n#"+strings.Repeat("x", 4<<20), "1:1: the file is larger than 4 MiB")
	refuse(t, "costs: [&a {base: 1}"+strings.Repeat(",*a", 10_000)+"]", "1:~costs has 10001 entries, and the most is 10000")
	refuse(t, inLimit("match: {a: "+strings.Repeat("x", 4097)+"}"), "4:16: a pattern is at most 4096 bytes")
	refuse(t, inLimit("key: ["+strings.Repeat("a,", 17)+"]"), "4:10: a key has at most 16")
	if _, err := policy.Load("/dev/zero"); err == nil || !strings.Contains(err.Error(), "larger than 4 MiB") {
		t.Errorf("an endless file gives %v", err)
	}
}

func TestFilesAsEditorsSaveThem(t *testing.T) {
	text := string(pinned(t).Source())
	little, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	big, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(text)
	for name, variant := range map[string]string{
		"BOM": "\ufeff" + text, "UTF-16LE": little, "UTF-16BE": big,
		"CRLF":             strings.ReplaceAll(text, "\n", "\r\n"),
		"trailing spaces":  strings.ReplaceAll(text, "\n", "  \n"),
		"document markers": "---\n" + text + "---\n",
		"no last newline":  strings.TrimSpace(text),
	} {
		if d := diff(pinnedSpec(), parse(t, variant).Spec()); d != "" {
			t.Errorf("%s: %s", name, d)
		}
	}
}

func TestSpellingsOfOneMeaningHaveOneHash(t *testing.T) {
	seen := map[string]string{}
	for _, same := range [][]string{
		{"version: 1", "{}", `{"version": 1}`, "limits:\ncosts: []\nheaders: DRAFT-11\nipv6_prefix: 64"},
		{"shedding:", "shedding: {}", "shedding: {mode: Enforce, max_in_flight: 0}"},
		{"trusted_proxies: 10.0.0.0/8", "trusted_proxies: [10.1.2.3/8]", "trusted_proxies: '::ffff:10.0.0.0/104'"},
		{"priorities: {class: low}", "priorities: [{class: LOW, match: {}}]"},
		{"hot_keys: {shared: true, ttl: 90s, max_bytes: 1024}", "hot_keys: {shared: Yes, ttl: 1.5 Minutes, max_bytes: 1 kib}"},
		{inLimit("key: header.x-a"), inLimit("key: [Header.X-A]"), inLimit("<<: [{key: header.x-a, rate: 9/s}, {key: ip}]")},
		{inLimit("burst: 10000"), inLimit("burst: 10K"), inLimit("burst: 10,000"), inLimit("burst: 10_000"), inLimit("burst: '1e4'")},
		{inLimit("algorithm: sliding_window"), inLimit("algorithm: Sliding-Window"), inLimit("algorithm: SLIDING WINDOW")},
		{inLimit("unit: request_units"), inLimit("unit: Request-Units")},
		{inLimit("mode: off"), inLimit("mode: OFF"), inLimit("mode: false")},
		{inLimit("consistency: exact"), inLimit("tolerance: 0"), inLimit("tolerance: 0 %", "consistency: Leased")},
		{inLimit("consistency: replicated"), inLimit("tolerance: 0", "consistency: replicated")},
		{inLimit("count_status: [401, 403]"), inLimit("count_status: [403, '401', 401]")},
		{inLimit("match: {method: [GET, PUT], host: a.example, path: /a/*}"), inLimit("match: {Path: /a//**, HOST: A.Example., method: [put, Get]}")},
		{inLimit("match: {a: '" + digestOf("x") + "'}"), inLimit("match: {a: '" + strings.ToUpper(digestOf("x")) + "'}")},
	} {
		want := parse(t, same[0]).Hash()
		if other, ok := seen[want]; ok {
			t.Errorf("these differ, but have one hash:\n%s\n%s", other, same[0])
		}
		seen[want] = same[0]
		for _, text := range same[1:] {
			if parse(t, text).Hash() != want {
				t.Errorf("these have different hashes:\n%s\n%s", same[0], text)
			}
		}
	}
}

func TestOverrideNumbers(t *testing.T) {
	l := policy.Limit{Config: limit.Config{Rate: perSecond(100), Burst: 500}}
	daily := limit.Rate{N: 7, Per: limit.Day}
	for _, c := range []struct {
		override policy.Override
		rate     limit.Rate
		burst    float64
	}{
		{policy.Override{Rate: perSecond(10)}, perSecond(10), 10},
		{policy.Override{Burst: 50}, perSecond(100), 50},
		{policy.Override{Rate: daily}, daily, 7},
		{policy.Override{Unlimited: true}, perSecond(100), 500},
	} {
		got, err := l.With(c.override)
		if err != nil || got.Rate != c.rate || got.Burst != c.burst || got.Algorithm != limit.TokenBucket {
			t.Errorf("under %+v: %+v, %v", c.override, got, err)
		}
	}
}

func TestErrorsInGoValuesNameTheField(t *testing.T) {
	valid := limit.Config{Name: "a", Rate: perSecond(1)}
	for want, s := range map[string]policy.Spec{
		"trusted_proxies[0]: not a valid":                     {TrustedProxies: make([]netip.Prefix, 1)},
		"priorities[0].class: unknown class":                  {Priorities: []policy.Priority{{Class: 9}}},
		"costs[1]: weights must be":                           {Costs: []policy.Cost{{}, {PerRow: math.NaN()}}},
		"limits[0].match.ip[0]: expected":                     {Limits: []policy.Limit{{Config: valid, Match: policy.Match{"ip": {"x"}}}}},
		"limits[0].overrides: the policy has more than 50000": {Limits: []policy.Limit{{Config: valid, Overrides: make([]policy.Override, 50_001)}}},
	} {
		if _, err := policy.New(s); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestPolicySharesNoMemoryWithItsCaller(t *testing.T) {
	given := pinnedSpec()
	p, err := policy.New(given)
	if err != nil {
		t.Fatal(err)
	}
	for _, s := range []policy.Spec{given, p.Spec()} {
		s.Priorities[0].Match["method"][0] = "PUT"
		s.Limits[0].Key[0] = "host"
		s.Limits[1].Overrides[0].Unless["a"] = []string{"b"}
		s.Limits[3].CountStatus[0] = 500
		s.Shedding.Caller[0], s.HotKeys[1].Key[0] = "ip", "ip"
	}
	if d := diff(pinnedSpec(), p.Spec()); d != "" {
		t.Error(d)
	}
}

func TestLikelyMistakesAreWarnedOf(t *testing.T) {
	for text, want := range map[string]string{
		"trusted_proxies: 0.0.0.0/0":                                                    "1:18: trusting every address",
		"priorities: {class: low}":                                                      "1:13: nothing uses these priorities",
		"costs: {base: 2}":                                                              "1:8: no limit spends these costs",
		"hot_keys: {shared: true, ignore: header.cookie}":                               "1:34: this ignores a credential on every path",
		"limits: {name: shedding, rate: 1/s}":                                           "1:16: something else is called shedding",
		"limits: {name: a, rate: 0.5/day}":                                              "1:9: this limit never holds a whole request",
		inLimit("key: headers.x-a"):                                                     "4:10: ~did you mean header.x-a?",
		inLimit("key: header.X-Forwarded-For"):                                          "4:10: a client can write any",
		inLimit("key: header.headgate-user"):                                            "4:10: Headgate-* headers are dropped",
		inLimit("unit: request"):                                                        "4:11: ~did you mean requests?",
		inLimit("match: {methods: GET}"):                                                "4:22: ~did you mean method?",
		inLimit("match: {path: [/a, b]}"):                                               "4:24: an HTTP path starts with /",
		inLimit("match: {path: /a/.*}"):                                                 "4:19: a path is not a regular expression",
		inLimit("match: {path: '/a?b=1'}"):                                              "4:19: a path is matched without its query",
		inLimit("match: {path: /a%20b}"):                                                "4:19: a path is matched decoded",
		inLimit("match: {path: '/a/:id'}"):                                              "4:19: ~write {name}",
		inLimit("match: {plan: 'a, b'}"):                                                "4:19: this is one value with a comma",
		inLimit("match: {plan: “pro”}"):                                                 "4:19: curly quotes",
		inLimit("unless: {priority: critical}"):                                         "4:24: no entry of priorities gives the class critical",
		inLimit("match: {a: b}", "unless: {a: b}"):                                      "5:13: this excludes everything",
		inLimit("key: path.a", "match: {path: ['/x/{a}', /y]}"):                         "4:10: some of this limit's paths do not capture",
		inLimit("overrides:", "- {burst: 2}", "- {match: {a: b}, burst: 3}"):            "6:7: this never applies",
		inLimit("overrides:", "- &o {match: {a: b}, burst: 2}", "- {<<: *o, burst: 3}"): "6:7: this never applies",
	} {
		if got := parse(t, text).Warnings(); len(got) != 1 || !says(got[0].Error(), want) {
			t.Errorf("%s\n got: %v\nwant: %s", text, got, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(pinned(f).Source())
	for _, c := range refusals {
		f.Add([]byte(c.text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		p, err := policy.Parse("p.yaml", data)
		if err != nil {
			if problem, ok := errors.AsType[*policy.Problem](err); !ok || problem.Line < 1 || problem.Column < 1 {
				t.Fatalf("no position in %v", err)
			}
			return
		}
		p.Warnings()
		if again, err := policy.New(p.Spec()); err != nil || again.Hash() != p.Hash() {
			t.Fatalf("the policy's own Spec gives another policy: %v", err)
		}
	})
}
