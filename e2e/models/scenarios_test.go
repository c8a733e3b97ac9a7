//go:build clients

package models

import (
	"net/http"
	"strings"
	"testing"
)

// call is what a test asks of an SDK.
type call struct {
	// API is chat, responses, embeddings or messages.
	API          string
	URL          string
	Team, Script string
	Stream       bool
	IncludeUsage bool
	// Ack is fetched after each word, unless empty. Cancel leaves after the first.
	Ack    string
	Cancel bool
}

// result is what the SDK made of it.
type result struct {
	Text string
	// Input and Output are the usage that the SDK saw.
	Input, Output int64
	// EmptyChunks counts a chat stream's chunks without a choice, which break code that reads choices[0].
	EmptyChunks int
	// These describe the SDK's error, if the API returned one.
	Status        int
	Type, Message string
}

// maxTokens is set in every call that has output.
const maxTokens = 5000

// sdk makes a call with its default retries.
type sdk func(*testing.T, call) result

func testSDK(t *testing.T, do sdk) {
	g := startGateway(t, budgets, "--upstream-grace=2s")
	run := func(api, name string, test func(*testing.T, call)) {
		t.Run(api+"/"+name, func(t *testing.T) { test(t, call{API: api, URL: g.Proxy, Team: name + "-" + api}) })
	}
	finishes := func(stream bool, script string) func(*testing.T, call) {
		return func(t *testing.T, c call) {
			c.Stream = stream
			c.Script = script
			if stream {
				c.Ack = g.upstream.URL + "/ack?team=" + c.Team
			}
			want := result{Text: strings.Join(words, ""), Input: inputTokens, Output: outputTokens}
			if c.API == "embeddings" {
				want = result{Input: inputTokens}
			}
			charged := exactly(inputTokens, float64(want.Output))
			if c.API == "chat" && stream && !c.IncludeUsage {
				want = result{Text: want.Text}
			} else if c.IncludeUsage {
				want.EmptyChunks = 1
			}
			if got := do(t, c); got != want {
				t.Errorf("got %+v, want %+v", got, want)
			}
			g.awaitCharge(t, c.Team, charged)
		}
	}
	for _, api := range []string{"chat", "responses", "embeddings", "messages"} {
		run(api, "plain", finishes(false, ""))
		run(api, "compressed", finishes(false, "gzip"))
		run(api, "denied", func(t *testing.T, c call) { testDenial(t, g, do, c) })
	}
	for _, api := range []string{"chat", "responses", "messages"} {
		run(api, "streamed", finishes(true, "lockstep"))
		run(api, "streamed-compressed", finishes(true, "lockstep gzip"))
		run(api, "cancelled-within-grace", func(t *testing.T, c call) {
			c.Stream, c.Cancel, c.Script = true, true, "slow gzip"
			do(t, c)
			g.awaitCharge(t, c.Team, exactly(inputTokens, outputTokens))
		})
	}
	run("chat", "streamed-with-usage", func(t *testing.T, c call) {
		c.IncludeUsage = true
		finishes(true, "lockstep")(t, c)
	})
	for _, api := range []string{"chat", "messages"} {
		run(api, "cancelled", func(t *testing.T, c call) { testCancellation(t, g, do, c) })
		run(api, "paced", func(t *testing.T, c call) { testRetry(t, g, do, c) })
	}
}

// A call that never reports costs its input and the caller's usual output, not max_tokens.
func testCancellation(t *testing.T, g gateway, do sdk, c call) {
	t.Parallel()
	do(t, c)
	g.awaitCharge(t, c.Team, exactly(inputTokens, outputTokens))
	c.Stream, c.Cancel, c.Script = true, true, "stall"
	do(t, c)
	g.awaitCharge(t, c.Team, func(got charge) bool {
		input := got.input - inputTokens
		// Anthropic's first event has the input. Otherwise it is a quarter of the body's bytes.
		inputIsRight := input == inputTokens || c.API != "messages" && input > 10 && input < 50
		return inputIsRight && got.output == 2*outputTokens && got.total == got.input+got.output
	})
}

func testDenial(t *testing.T, g gateway, do sdk, c call) {
	const denials = `headgate_decisions_total{limit="tiny",result="denied"}`
	do(t, c)
	g.awaitCharge(t, c.Team, func(got charge) bool { return got.input == inputTokens })
	before := g.Metrics()[denials]
	got := do(t, c) // If it slept until the month's end, the test would time out.
	if got.Status != http.StatusTooManyRequests || got.Type != "rate_limit_error" || !strings.Contains(got.Message, `the limit "tiny" is used up`) {
		t.Errorf("the SDK shows %+v", got)
	}
	if attempts := g.Metrics()[denials] - before; attempts != 1 || g.upstream.team(c.Team, 0).calls != 1 {
		t.Errorf("the SDK was denied %v times, and the upstream had %d calls", attempts, g.upstream.team(c.Team, 0).calls)
	}
}

// The SDKs' own backoff gives up after 1.5 s, so success shows that they took our wait.
func testRetry(t *testing.T, g gateway, do sdk, c call) {
	t.Parallel()
	for range 2 {
		if got := do(t, c); got.Status != 0 {
			t.Fatalf("the SDK gave up: %+v", got)
		}
	}
	g.awaitCharge(t, c.Team, exactly(2*inputTokens, 2*outputTokens))
}
