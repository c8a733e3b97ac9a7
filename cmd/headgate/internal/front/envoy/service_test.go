package envoy

import (
	"fmt"
	"log/slog"
	"maps"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
)

// Limits are yearly, so that no window ends during a test on the real clock.
const senders = `
domain: mail
descriptors:
  - {key: sender, rate_limit: {unit: year, requests_per_unit: 2}}
  - {key: relay, rate_limit: {unit: year, requests_per_unit: 10}}
`

var scenarios = []struct {
	name          string
	env           environment
	rules, script string
}{
	{name: "exact value, then wildcard, then bare key", rules: `
domain: mail
descriptors:
  - {key: to, rate_limit: {unit: year, requests_per_unit: 1, name: anyone}}
  - {key: to, value: "*@*.org", rate_limit: {unit: Year, requests_per_unit: 4}}
  - {key: to, value: "ops@*", rate_limit: {unit: year, requests_per_unit: 6}}
  - {key: to, value: ops@x.org, rate_limit: {unit: YEAR, requests_per_unit: 8}}
  - {key: to, value: "ab*ba", rate_limit: {unit: year, requests_per_unit: 9}}
  - {key: to, value: abuse, rate_limit: {unlimited: true}}
  - {key: to, value: spamtrap, rate_limit: {unit: year, requests_per_unit: 0}}
  - {key: to, value: sink}
`, script: `
		to=ops@x.org       => OK: 7 of 8
		to=ops@y.org       => OK: 3 of 4
		to=ops@z.org       => OK: 3 of 4
		to=ops@y.com       => OK: 5 of 6
		to=OPS@y.com       => OK: 0 of 1 anyone
		to=OPS@y.com       => OVER_LIMIT: over 0 of 1 anyone
		to=abba | to=aba   => OK: 8 of 9, 0 of 1 anyone
		to=abuse x99       => OK: 4294967295
		to=spamtrap +0     => OK: 0 of 0
		to=spamtrap        => OVER_LIMIT: over 0 of 0
		to=spamtrap 5/YEAR => OK: 3 of 5
		to=sink | cc=a |   => OK: none, none, none
		to=a 1/YEAR @other => OK: none`},
	{name: "only the last entry gives a limit, without backtracking", rules: `
domain: mail
descriptors:
  - key: tier
    rate_limit: {unit: year, requests_per_unit: 7}
    descriptors: [{key: size, rate_limit: {unit: year, requests_per_unit: 3}}]
  - key: tier
    value: gold
    descriptors: [{key: list, rate_limit: {unit: year, requests_per_unit: 5}}]
`, script: `
		tier=tin               => OK: 6 of 7
		tier=tin size=s        => OK: 2 of 3
		tier=zinc size=s       => OK: 2 of 3
		tier=tin list=l        => OK: none
		tier=gold              => OK: none
		tier=gold size=s       => OK: none
		tier=gold list=l       => OK: 4 of 5
		tier=gold list=l a=b   => OK: none
		size=s tier=tin        => OK: none
		tier=a_size_b size=c   => OK: 2 of 3
		tier=a size=b_size_c   => OK: 2 of 3`},
	{name: "a shared threshold pools its own level only", rules: `
domain: mail
descriptors:
  - key: host
    value: mx*
    share_threshold: true
    descriptors: [{key: sender, rate_limit: {unit: year, requests_per_unit: 2}}]
`, script: `
		host=mx1 sender=a => OK: 1 of 2
		host=mx sender=a  => OK: 0 of 2
		host=mx* sender=a => OVER_LIMIT: over 0 of 2
		host=mx1 sender=b => OK: 1 of 2`},
	{name: "denied hits count", rules: senders, script: `
		sender=a | relay=r x2 => OK: 0 of 2, 8 of 10
		sender=a | relay=r x2 => OVER_LIMIT: over 0 of 2, 6 of 10
		sender=a | relay=r    => OVER_LIMIT: over 0 of 2, 5 of 10
		sender=a +0 9/YEAR    => OK: 4 of 9
		relay=r x6            => OVER_LIMIT: over 0 of 10
		relay=r               => OVER_LIMIT: over 0 of 10
		relay=s x11           => OVER_LIMIT: over 0 of 10
		relay=s +0            => OVER_LIMIT: over 0 of 10
		relay=t +18446744073709551615 => OVER_LIMIT: over 0 of 10`},
	{name: "siblings of a denied descriptor can be spared", rules: senders,
		env: environment{"STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT": "true"}, script: `
		sender=a | relay=r    => OK: 1 of 2, 9 of 10
		sender=a | relay=r x2 => OVER_LIMIT: over 0 of 2, 9 of 10
		relay=r | sender=a    => OVER_LIMIT: 9 of 10, over 0 of 2
		sender=a +0 9/YEAR    => OK: 5 of 9
		relay=r | sender=b    => OK: 8 of 10, 1 of 2`},
	{name: "addends", rules: senders, script: `
		relay=r x4                        => OK: 6 of 10
		relay=r +0 | relay=s x3           => OK: 6 of 10, 7 of 10
		relay=r +6 x1                     => OK: 0 of 10
		relay=r +0                        => OK: 0 of 10
		sender=a | sender=a | sender=a    => OVER_LIMIT: 1 of 2, 0 of 2, over 0 of 2`},
	{name: "negative hits give back, down to zero", rules: senders, script: `
		relay=r x12                       => OVER_LIMIT: over 0 of 10
		relay=r                           => OVER_LIMIT: over 0 of 10
		relay=r -1                        => OK: 0 of 10
		relay=r -5                        => OK: 3 of 10
		relay=r                           => OK: 2 of 10
		relay=r +2 | relay=r -99 | relay=r => OK: 0 of 10, 10 of 10, 9 of 10
		relay=new -4                      => OK: 10 of 10`},
	{name: "a descriptor's own limit shares the count of its rule", rules: senders, script: `
		stranger=a 1/YEAR => OK: 0 of 1
		stranger=a 1/YEAR => OVER_LIMIT: over 0 of 1
		sender=a          => OK: 1 of 2
		sender=a 5/YEAR   => OK: 3 of 5
		sender=a 5/MONTH  => OK: 4 of 5`},
	{name: "replaces", rules: `
domain: mail
descriptors:
  - {key: sender, rate_limit: {name: usual, unit: year, requests_per_unit: 3}}
  - {key: bulk, rate_limit: {name: bulk, unit: year, requests_per_unit: 9, replaces: [{name: usual}]}}
  - {key: staff, rate_limit: {unlimited: true, replaces: [{name: bulk}]}}
`, script: `
		bulk=b | sender=a           => OK: 8 of 9 bulk, none
		sender=a | bulk=b | staff=s => OK: none, none, 4294967295
		sender=a                    => OK: 2 of 3 usual`},
	{name: "a shadow rule counts and answers OK", rules: `
domain: mail
descriptors: [{key: sender, shadow_mode: yes, rate_limit: {unit: year, requests_per_unit: 2}}]
`, script: `
		sender=a x3     => OK: 0 of 2
		sender=a 3/YEAR => OVER_LIMIT: over 0 of 3`},
	{name: "global shadow mode changes only the overall code", rules: senders, env: environment{"SHADOW_MODE": "true"},
		script: `sender=a x3 => OK: over 0 of 2`},
	{name: "quotas deny only when all are spent", rules: `
domain: mail
descriptors:
  - {key: pool, quota_mode: true, rate_limit: {unit: year, requests_per_unit: 1}}
  - {key: sender, rate_limit: {unit: year, requests_per_unit: 1}}
`, script: `
		pool=a | sender=a          => OK: 0 of 1, 0 of 1
		pool=a | pool=b            => OK: over 0 of 1, 0 of 1
		pool=a | pool=b | sender=b => OVER_LIMIT: over 0 of 1, over 0 of 1, 0 of 1
		pool=c | sender=a          => OVER_LIMIT: 0 of 1, over 0 of 1`},
	{name: "global quota mode", rules: senders, env: environment{"QUOTA_MODE": "true"}, script: `
		sender=a | relay=r x6 => OK: over 0 of 2, 4 of 10
		sender=a | relay=r x6 => OVER_LIMIT: over 0 of 2, over 0 of 10`},
	{name: "values are the text that was typed", rules: `
domain: mail
descriptors:
  - {key: code, value: 0550, rate_limit: &three {unit: year, requests_per_unit: 3}}
  - {key: code, value: 1.10, rate_limit: *three}
  - {key: tls, value: no, rate_limit: {<<: *three, requests_per_unit: 1_000}}
`, script: `code=0550 | code=360 | code=1.10 | tls=no | tls=false => OK: 2 of 3, none, 2 of 3, 999 of 1000, none`},
}

func TestAnswersAreTheOriginals(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	for i, s := range scenarios {
		t.Run(s.name+"/memory", func(t *testing.T) { start(t, s.rules, s.env).play(s.script) })
		t.Run(s.name+"/redis", func(t *testing.T) {
			env := environment{"REDIS_SOCKET_TYPE": "tcp", "REDIS_URL": redis.Addr(), "CACHE_KEY_PREFIX": fmt.Sprint(i)}
			maps.Copy(env, s.env)
			f := start(t, s.rules, env)
			f.play(s.script)
			if n := f.service.stats.degradedCalls.Load(); n > 0 {
				t.Errorf("%d calls were decided without Redis", n)
			}
		})
	}
}

func TestWindowsStartAtMultiplesOfTheirLength(t *testing.T) {
	const day = 24 * 3600
	for unit, length := range map[string]int64{"second": 1, "minute": 60, "hour": 3600, "day": day, "week": 7 * day, "month": 30 * day, "year": 365 * day} {
		synctest.Test(t, func(t *testing.T) {
			f, s := prepare(t, "{domain: mail, descriptors: [{key: k, rate_limit: {requests_per_unit: 1, unit: "+unit+"}}]}", nil)
			p := &process{settings: s, node: node.New(slog.New(slog.DiscardHandler))}
			must(t, p.openService(&patient))
			rules, err := p.load(directory{path: f.dir}.read(), p.node.Log)
			must(t, err)
			must(t, p.service.use(rules))
			ask := func(want string, wantReset int64) {
				t.Helper()
				response, err := p.service.decide(t.Context(), request("k=v"))
				must(t, err)
				status := response.Statuses[0]
				if got := summary(response); got != want || status.DurationUntilReset.AsDuration() != time.Duration(wantReset)*time.Second ||
					!strings.EqualFold(status.CurrentLimit.Unit.String(), unit) {
					t.Errorf("%s: %v, want %s and a reset in %d s", unit, response, want, wantReset)
				}
			}
			left := length - time.Now().Unix()%length
			ask("OK: 0 of 1", left)
			time.Sleep(time.Duration(left)*time.Second - time.Millisecond)
			ask("OVER_LIMIT: over 0 of 1", 1)
			time.Sleep(time.Millisecond)
			ask("OK: 0 of 1", length)
		})
	}
}

func TestOwnLimitMayHaveAMultiplier(t *testing.T) {
	t.Parallel()
	f := start(t, senders, nil)
	r := request("sender=a 5/YEAR")
	r.Descriptors[0].Limit.UnitMultiplier = wrapperspb.UInt32(7)
	response, err := f.service.decide(t.Context(), r)
	must(t, err)
	const length = 7 * 365 * 24 * 3600
	if s := response.Statuses[0]; s.CurrentLimit.UnitMultiplier.GetValue() != 7 || (s.DurationUntilReset.Seconds+time.Now().Unix()+1)%length > 60 {
		t.Errorf("got %v, want a window of seven years", s)
	}
	r.Descriptors[0].Limit.UnitMultiplier.Value = 1<<32 - 1
	if _, err := f.service.decide(t.Context(), r); err == nil {
		t.Error("a window of four billion years was accepted")
	}
}

func TestHeadersDescribeTheLastDenialOrElseTheLeastLeft(t *testing.T) {
	t.Parallel()
	f := start(t, senders, environment{
		"LIMIT_RESPONSE_HEADERS_ENABLED": "true", "LIMIT_REMAINING_HEADER": "X-Left",
		"LIMIT_REQUEST_HEADERS_ENABLED": "true", "LIMIT_REQUEST_LIMIT_HEADER": "X-Size",
	})
	for _, step := range []struct {
		call        string
		limit, left int
	}{
		{"relay=r | sender=a | other=x", 2, 1},
		{"relay=r +9 | sender=b", 10, 0},
		{"sender=a +2 | relay=r | sender=c +2", 10, 0},
	} {
		response := f.ask(step.call)
		reset := response.Statuses[0].DurationUntilReset.Seconds
		var got []string
		for _, h := range append(response.ResponseHeadersToAdd, response.RequestHeadersToAdd[0]) {
			got = append(got, h.Key+": "+h.Value)
		}
		if want := fmt.Sprintf("[RateLimit-Limit: %d X-Left: %d RateLimit-Reset: %d X-Size: %[1]d]", step.limit, step.left, reset); fmt.Sprint(got) != want {
			t.Errorf("%s: headers %v, want %s", step.call, got, want)
		}
	}
	if headers := f.ask("other=x").ResponseHeadersToAdd; headers != nil {
		t.Errorf("headers without a limit: %v", headers)
	}
}

func TestDynamicMetadataMergesThatOfPassingRules(t *testing.T) {
	t.Parallel()
	f := start(t, `
domain: mail
descriptors:
  - key: pool
    metadata: {queue: {name: fast, weight: 2}, tags: [a, true, "true"]}
    rate_limit: {unit: year, requests_per_unit: 1}
  - key: relay
    metadata: {queue: {name: slow, retry: no}}
    rate_limit: {unit: year, requests_per_unit: 9}
`, environment{"RESPONSE_DYNAMIC_METADATA": "true"})
	for _, step := range [][2]string{
		{"pool=p | relay=r +2", `{"domain": "mail", "descriptors": [{"entries": ["pool=p"]}, {"entries": ["relay=r"], "hitsAddend": 2}],
			"metadata": {"queue": {"name": "fast", "weight": 2, "retry": false}, "tags": ["a", true, "true"]}}`},
		{"pool=p | relay=r x3", `{"domain": "mail", "descriptors": [{"entries": ["pool=p"]}, {"entries": ["relay=r"]}], "hitsAddend": 3,
			"metadata": {"queue": {"name": "slow", "retry": false}}}`},
		{"pool=q", `{"domain": "mail", "descriptors": [{"entries": ["pool=q"]}],
			"metadata": {"queue": {"name": "fast", "weight": 2}, "tags": ["a", true, "true"]}}`},
		{"pool=q", `{"domain": "mail", "descriptors": [{"entries": ["pool=q"]}]}`},
	} {
		var want structpb.Struct
		must(t, protojson.Unmarshal([]byte(step[1]), &want))
		if got := f.ask(step[0]).DynamicMetadata; !proto.Equal(got, &want) {
			t.Errorf("%s: metadata %s", step[0], protojson.Format(got))
		}
	}
}

func TestBadCallsAreToldWhy(t *testing.T) {
	t.Parallel()
	f := start(t, senders, nil)
	for _, c := range []struct {
		body, cause string
		status      int
	}{
		{``, "syntax error", 400},
		{`{"domain": "mail", "descriptors": [`, "unexpected EOF", 400},
		{`{"domain": "mail", "descriptor": []}`, "unknown field", 400},
		{`{"descriptors": [{}]}`, "domain must not be empty", 400},
		{`{"domain": "mail"}`, "descriptors must not be empty", 400},
		{`{"domain": "mail", "descriptors": [{"limit": {"requests_per_unit": 1}}]}`, "needs a known unit", 400},
		{`{"domain": "mail", "descriptors": [{}` + strings.Repeat(",{}", 512) + `]}`, "at most 512", 400},
		{`{"domain": "` + strings.Repeat("a", 1<<20) + `"}`, "larger than 1048576 bytes", 413},
	} {
		if status, text := f.fetch("PORT", "/json", c.body); status != c.status || !strings.Contains(text, c.cause) {
			t.Errorf("%.60s: %d %s; want %d %s", c.body, status, text, c.status, c.cause)
		}
	}
}
