package headgate_test

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/internal/testkit/logtest"
	"github.com/headgate-go/headgate/policy"
)

func tokenGate(t *testing.T, text string) (*headgate.Gate, *logtest.Buffer) {
	t.Helper()
	p, err := policy.Parse("policy.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	log := new(logtest.Buffer)
	g, err := headgate.New(p, headgate.Options{Logger: slog.New(slog.NewTextHandler(log, nil))})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(g.Close)
	return g, log
}

func TestTokensAreReservedAndSettled(t *testing.T) {
	g, _ := tokenGate(t, "limits: [{name: total, key: team, unit: total_tokens, rate: 10000/month}]")
	team := policy.Map{"team": "a"}
	left := func() int64 { return g.Explain(t.Context(), team).Limits[0].Decision.Remaining }
	partial := func(seen, most float64) headgate.Usage {
		return headgate.Usage{Abandoned: true, Tokens: &headgate.TokenUsage{Input: 10, Output: seen, MaxOutput: most, Partial: true}}
	}
	for _, c := range []struct {
		name              string
		maxOutput         float64
		usage             headgate.Usage
		reserved, charged int64
	}{
		{"cut short, with no history", 500, partial(7, 500), 510, 17},
		{"finished", 500, headgate.Usage{Tokens: &headgate.TokenUsage{Input: 20, Output: 100}}, 510, 120},
		{"cut short, below the usual output", 0, partial(7, 0), 110, 110},
		{"cut short, above it", 0, partial(300, 0), 110, 310},
		{"cut short, with a low maximum", 50, partial(7, 50), 60, 60},
		{"failed", 500, headgate.Usage{Status: 500}, 510, 0},
		{"reported", 500, headgate.Usage{Cost: map[string]float64{"total_tokens": 3}, Tokens: &headgate.TokenUsage{Input: 20, Output: 100}}, 510, 3},
		{"reported in parts", 500, headgate.Usage{Cost: map[string]float64{"input_tokens": 3, "output_tokens": 4}}, 510, 7},
	} {
		before := left()
		pass, _ := g.Enter(t.Context(), headgate.Request{Attributes: team, Tokens: &headgate.TokenEstimate{Input: 10, MaxOutput: c.maxOutput}})
		reserved := before - left()
		pass.Done(c.usage)
		if charged := before - left(); reserved != c.reserved || charged != c.charged {
			t.Errorf("%s: reserved %d and charged %d, want %d and %d", c.name, reserved, charged, c.reserved, c.charged)
		}
	}
}

func TestRefundsDoNotLetCallsOvershootAWindowFurther(t *testing.T) {
	g, _ := tokenGate(t, "limits: [{name: output, unit: output_tokens, rate: 1000/month}]")
	enter := func(most float64) (headgate.Pass, bool) {
		pass, d := g.Enter(t.Context(), headgate.Request{Tokens: &headgate.TokenEstimate{MaxOutput: most}})
		return pass, d.Allowed
	}
	first, _ := enter(900)
	last, allowed := enter(1e6)
	if !allowed {
		t.Fatal("a call was denied for its maximum while tokens were left")
	}
	first.Done(headgate.Usage{Tokens: &headgate.TokenUsage{Output: 850}})
	if _, allowed := enter(900); allowed {
		t.Error("a refund admitted a second call that may overshoot")
	}
	last.Done(headgate.Usage{Tokens: &headgate.TokenUsage{Output: 100}})
	if got := g.Explain(t.Context(), policy.Map{}).Limits[0].Decision.Remaining; got != 50 {
		t.Errorf("%d are left, want 50", got)
	}
}

func TestAGatewayThatLacksTheBodySaysSo(t *testing.T) {
	g, log := tokenGate(t, "limits: [{name: large, match: {path: /chat, body.model: large}, rate: 1/s}]")
	check := func(a policy.Map) {
		for range 10 {
			g.Check(t.Context(), nil, headgate.Request{Attributes: a})
		}
	}
	check(policy.Map{"path": "/other"})
	if log.String() != "" {
		t.Errorf("for another path: %s", log)
	}
	check(policy.Map{"path": "/chat"})
	if !strings.Contains(log.String(), "has had the field of the body") || len(g.Stats().Limits[0].Gaps) != 1 {
		t.Errorf("without the field: %s", log)
	}
	check(policy.Map{"path": "/chat", "body.model": "small"})
	if gaps := g.Stats().Limits[0].Gaps; len(gaps) != 0 {
		t.Errorf("with the field: %v", gaps)
	}
}
