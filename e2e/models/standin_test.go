// Package models tests limits on tokens through the binary, with the official SDKs of
// OpenAI and Anthropic, against a stand-in for their APIs.
package models

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"
)

// What every call of the stand-in reports. Of the input, cachedTokens were cached.
const (
	inputTokens  = 137
	cachedTokens = 100
	outputTokens = 41
)

// words are the deltas of every answer.
var words = []string{"One ", `"usage": {"output_tokens": 1} `, "three"}

// standIn answers as the published specifications of both APIs say. A call's header
// X-Script changes how:
//
//	gzip      compress the answer
//	lockstep  send each word only when the client has acknowledged the last, with GET /ack
//	stall     stop after the first word, until the call is cancelled
//	slow      pause after the first word
//	silent    report no usage
type standIn struct {
	*httptest.Server
	t *testing.T

	mu    sync.Mutex
	teams map[string]*teamState
}

type teamState struct {
	calls int
	acks  chan struct{}
}

func newStandIn(t *testing.T) *standIn {
	s := &standIn{t: t, teams: map[string]*teamState{}}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /ack", func(_ http.ResponseWriter, r *http.Request) {
		s.team(r.URL.Query().Get("team"), 0).acks <- struct{}{}
	})
	mux.HandleFunc("POST /v1/chat/completions", s.handle((*answer).chat))
	mux.HandleFunc("POST /v1/responses", s.handle((*answer).response))
	mux.HandleFunc("POST /v1/embeddings", s.handle((*answer).embedding))
	mux.HandleFunc("POST /v1/messages", s.handle((*answer).message))
	s.Server = httptest.NewServer(mux)
	t.Cleanup(s.Close)
	return s
}

// team returns a team's state, after adding to its calls.
func (s *standIn) team(name string, calls int) teamState {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.teams[name] == nil {
		s.teams[name] = &teamState{acks: make(chan struct{}, len(words))}
	}
	s.teams[name].calls += calls
	return *s.teams[name]
}

// answer is one call in progress.
type answer struct {
	t       *testing.T
	w       http.ResponseWriter
	r       *http.Request
	out     io.Writer
	script  string
	acks    chan struct{}
	Stream  bool `json:"stream"`
	Options *struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`
}

func (s *standIn) handle(write func(*answer)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		a := &answer{t: s.t, w: w, r: r, out: w, script: r.Header.Get("X-Script"), acks: s.team(r.Header.Get("X-Team"), 1).acks}
		body, _ := io.ReadAll(r.Body)
		err := json.Unmarshal(body, a)
		if err != nil || a.Options != nil && (!a.Stream || r.URL.Path != "/v1/chat/completions") {
			http.Error(w, `{"error":{"message":"invalid body, or stream_options where it is not allowed"}}`, http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		if a.Stream {
			w.Header().Set("Content-Type", "text/event-stream")
		}
		if a.follows("gzip") {
			if accepted := r.Header.Get("Accept-Encoding"); !strings.Contains(accepted, "gzip") || strings.Contains(accepted, "br") {
				s.t.Errorf("Accept-Encoding is %q", accepted)
			}
			w.Header().Set("Content-Encoding", "gzip")
			zip := gzip.NewWriter(w)
			defer zip.Close()
			a.out = zip
		}
		write(a)
	}
}

func (a *answer) follows(step string) bool { return strings.Contains(a.script, step) }

func (a *answer) event(name, data string) {
	if name != "" {
		fmt.Fprintf(a.out, "event: %s\n", name)
	}
	fmt.Fprintf(a.out, "data: %s\n\n", data)
	if zip, ok := a.out.(*gzip.Writer); ok {
		_ = zip.Flush()
	}
	_ = http.NewResponseController(a.w).Flush()
}

// typed sends an event whose name is also its type.
func (a *answer) typed(name, members string) {
	a.event(name, fmt.Sprintf(`{"type":%q%s}`, name, members))
}

// eachWord reports whether the answer should go on.
func (a *answer) eachWord(send func(quoted string)) bool {
	for i, word := range words {
		send(fmt.Sprintf("%q", word))
		switch {
		case a.follows("stall"):
			<-a.r.Context().Done()
			return false
		case a.follows("slow") && i == 0:
			time.Sleep(500 * time.Millisecond)
		case a.follows("lockstep"):
			select {
			case <-a.acks:
			case <-time.After(20 * time.Second):
				a.t.Errorf("%s: word %d never reached the client", a.r.URL.Path, i)
				return false
			}
		}
	}
	return true
}

func (a *answer) chat() {
	const head = `"id":"chatcmpl-1","created":1,"model":"m"`
	usage := fmt.Sprintf(`{"prompt_tokens":%d,"completion_tokens":%d,"total_tokens":%d,"prompt_tokens_details":{"cached_tokens":%d}}`,
		inputTokens, outputTokens, inputTokens+outputTokens, cachedTokens)
	if a.follows("silent") {
		usage = "null"
	}
	if !a.Stream {
		fmt.Fprintf(a.out, `{%s,"object":"chat.completion","choices":[{"index":0,"finish_reason":"stop","message":{"role":"assistant","content":%q}}],"usage":%s}`,
			head, strings.Join(words, ""), usage)
		return
	}
	includeUsage := a.Options != nil && a.Options.IncludeUsage
	chunk := func(choices, usage string) {
		if includeUsage {
			choices += `,"usage":` + usage
		}
		a.event("", fmt.Sprintf(`{%s,"object":"chat.completion.chunk","choices":%s}`, head, choices))
	}
	chunk(`[{"index":0,"delta":{"role":"assistant","content":""},"finish_reason":null}]`, "null")
	if !a.eachWord(func(word string) { chunk(`[{"index":0,"delta":{"content":`+word+`},"finish_reason":null}]`, "null") }) {
		return
	}
	chunk(`[{"index":0,"delta":{},"finish_reason":"stop"}]`, "null")
	if includeUsage {
		chunk("[]", usage)
	}
	a.event("", "[DONE]")
}

func (a *answer) response() {
	const head = `"id":"resp_1","object":"response","created_at":1,"model":"m"`
	whole := fmt.Sprintf(`{%s,"status":"completed","output":[{"id":"msg_1","type":"message","role":"assistant","status":"completed",`+
		`"content":[{"type":"output_text","text":%q,"annotations":[]}]}],`+
		`"usage":{"input_tokens":%d,"input_tokens_details":{"cached_tokens":%d},"output_tokens":%d,"output_tokens_details":{"reasoning_tokens":9},"total_tokens":%d}}`,
		head, strings.Join(words, ""), inputTokens, cachedTokens, outputTokens, inputTokens+outputTokens)
	if !a.Stream {
		fmt.Fprint(a.out, whole)
		return
	}
	a.typed("response.created", `,"response":{`+head+`,"status":"in_progress","output":[],"usage":null}`)
	if a.eachWord(func(word string) {
		a.typed("response.output_text.delta", `,"item_id":"msg_1","output_index":0,"content_index":0,"delta":`+word)
	}) {
		a.typed("response.completed", `,"response":`+whole)
	}
}

func (a *answer) embedding() {
	fmt.Fprintf(a.out, `{"object":"list","model":"m","data":[{"object":"embedding","index":0,"embedding":[%s0.5]}],"usage":{"prompt_tokens":%d,"total_tokens":%[2]d}}`,
		strings.Repeat("-0.0123456789,", 20_000), inputTokens)
}

func (a *answer) message() {
	const head = `"id":"msg_1","type":"message","role":"assistant","model":"m","stop_sequence":null`
	usage := func(output int) string {
		return fmt.Sprintf(`"usage":{"input_tokens":%d,"cache_creation_input_tokens":30,"cache_read_input_tokens":%d,"output_tokens":%d}`,
			inputTokens-cachedTokens, cachedTokens-30, output)
	}
	if !a.Stream {
		fmt.Fprintf(a.out, `{%s,"stop_reason":"end_turn","content":[{"type":"text","text":%q}],%s}`, head, strings.Join(words, ""), usage(outputTokens))
		return
	}
	a.typed("message_start", `,"message":{`+head+`,"stop_reason":null,"content":[],`+usage(1)+`}`)
	a.typed("content_block_start", `,"index":0,"content_block":{"type":"text","text":""}`)
	a.typed("ping", "")
	if !a.eachWord(func(word string) {
		a.typed("content_block_delta", `,"index":0,"delta":{"type":"text_delta","text":`+word+`}`)
	}) {
		return
	}
	a.typed("content_block_stop", `,"index":0`)
	a.typed("message_delta", fmt.Sprintf(`,"delta":{"stop_reason":"end_turn","stop_sequence":null},"usage":{"output_tokens":%d}`, outputTokens))
	a.typed("message_stop", "")
}
