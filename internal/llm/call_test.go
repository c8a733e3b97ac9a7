package llm

import (
	"bytes"
	"cmp"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"encoding/json"
	"io"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/internal/header"
)

const (
	streamRequest = `{"stream":true,"max_tokens":50}`
	word          = `data: {"choices":[{"delta":{"role":"assistant","content":"12345678"}}],"usage":null}` + "\n\n"
	usageEvent    = `data: {"choices":[],"usage":{"prompt_tokens":10,"completion_tokens":3}}` + "\n\n"
	done          = "data: [DONE]\n\n"
	opening       = "event: message_start\n" + `data: {"message":{"usage":{"input_tokens":1,"cache_read_input_tokens":9,"output_tokens":1}}}` + "\n\n"
)

func newCall(endpoint Endpoint, request string) *Call {
	c := NewCall(endpoint, int64(len(request)))
	c.ReadRequest([]byte(request))
	return c
}

// forward passes an answer through c in pieces of a size, and returns what the client gets.
func forward(c *Call, h header.Map, answer string, size int) string {
	a := c.Answer(http.StatusOK, h)
	var out []byte
	for piece := range slices.Chunk([]byte(answer), size) {
		out = append(out, a.Filter(piece)...)
	}
	return string(append(out, a.Close()...))
}

func TestWhatACallUsed(t *testing.T) {
	exact := &headgate.TokenUsage{Input: 10, Output: 3}
	estimate := func(input, output float64) *headgate.TokenUsage {
		return &headgate.TokenUsage{Input: input, Output: output, Partial: true, MaxOutput: 50}
	}
	for name, c := range map[string]struct {
		request, answer string
		abandoned       bool
		want            *headgate.TokenUsage
	}{
		"JSON":                     {answer: ` {"usage" : {"input_tokens":10,"output_tokens":3}, "output":[{"usage":{"input_tokens":99}}]}`, want: exact},
		"usage in the text":        {answer: `{"text":"\\\",\"usage\":{\"prompt_tokens\":99}\\","usage":{"prompt_tokens":10,"completion_tokens":3}}`, want: exact},
		"both APIs' fields":        {answer: `{"usage":{"prompt_tokens":10,"cache_read_input_tokens":9,"completion_tokens":3}}`, want: exact},
		"a total alone":            {answer: `{"usage":{"total_tokens":10}}`, want: &headgate.TokenUsage{Input: 10}},
		"chat stream":              {answer: "\ufeff: hello\n\n" + word + usageEvent + done, want: exact},
		"data on two lines":        {answer: "data:{\"usage\":\r\ndata:{\"prompt_tokens\":10,\"completion_tokens\":3}}\r\n\r\n", want: exact},
		"no final blank line":      {answer: strings.TrimSpace(usageEvent), want: exact},
		"Anthropic stream":         {answer: opening + `data: {"usage":{"input_tokens":null,"output_tokens":3}}` + "\n\n", want: exact},
		"left after the usage":     {answer: word + usageEvent, abandoned: true, want: exact},
		"left before it":           {answer: word + word, abandoned: true, want: estimate(8, 4)},
		"left after an opening":    {answer: opening + `data: {"delta":{"type":"text_delta","text":"123456789012"}}` + "\n\n", abandoned: true, want: estimate(10, 3)},
		"left amid running totals": {answer: `data: {"choices":[{}],"usage":{"prompt_tokens":10,"completion_tokens":3}}` + "\n\n", abandoned: true, want: estimate(10, 3)},
		"broken off":               {answer: word + `data: {"error":{}}` + "\n\n", want: estimate(8, 2)},
		"a server without usage":   {answer: word + done, want: estimate(8, 2)},
		"an error and no output":   {answer: `data: {"error":{}}` + "\n\n" + done},
		"a client that avoided it": {request: `{"stream":1,   "max_tokens":50}`, answer: word + done, want: estimate(8, 2)},
	} {
		for _, size := range []int{1, 7, 1000} {
			call := newCall(Completions, cmp.Or(c.request, streamRequest))
			forward(call, header.Map{}, c.answer, size)
			if diff := gocmp.Diff(c.want, call.Finish(http.StatusOK, c.abandoned)); diff != "" {
				t.Errorf("%s, in pieces of %d: %s", name, size, diff)
			}
		}
	}
}

func TestABackgroundResponseCostsItsMaximum(t *testing.T) {
	c := newCall(Responses, `{"background":true,"max_output_tokens":50}`)
	forward(c, header.Map{}, `{"status":"queued","usage":null}`, 9)
	if got := c.Finish(http.StatusOK, false); got == nil || got.Output != 50 {
		t.Errorf("got %+v", got)
	}
}

func TestOnlyTheUsageEventIsHiddenAndNoOtherWaits(t *testing.T) {
	events := []string{": keep-alive\n", `data: {"choices":[],"prompt_filter_results":[]}` + "\n\n", word, usageEvent, done}
	for _, newline := range []string{"\n", "\r\n", "\r"} {
		for _, size := range []int{1, 1000} {
			a := newCall(Completions, streamRequest).Answer(http.StatusOK, header.Map{})
			for _, event := range events {
				sent := strings.ReplaceAll(event, "\n", newline)
				var got []byte
				for piece := range slices.Chunk([]byte(sent), size) {
					got = append(got, a.Filter(piece)...)
				}
				if event == usageEvent {
					sent = ""
				}
				if string(got) != sent {
					t.Errorf("in pieces of %d: got %q, want %q", size, got, sent)
				}
			}
		}
	}
}

type compressor interface {
	io.WriteCloser
	Flush() error
}

func TestCompressedEventsAreReadAsTheyCome(t *testing.T) {
	for _, c := range []struct {
		coding string
		open   func(io.Writer) compressor
	}{
		{"gzip", func(w io.Writer) compressor { return gzip.NewWriter(w) }},
		{"X-Gzip", func(w io.Writer) compressor { return members{gzip.NewWriter(w), w} }},
		{"deflate", func(w io.Writer) compressor { return zlib.NewWriter(w) }},
		{"deflate", func(w io.Writer) compressor { raw, _ := flate.NewWriter(w, 1); return raw }},
	} {
		call := newCall(Completions, streamRequest)
		h := header.Map{"Content-Encoding": {c.coding}, "Content-Length": {"1"}}
		a := call.Answer(http.StatusOK, h)
		var wire bytes.Buffer
		w := c.open(&wire)
		for _, event := range []string{word, word, usageEvent, done} {
			_, _ = io.WriteString(w, event)
			_ = w.Flush()
			if got := string(a.Filter(wire.Next(wire.Len()))); got != strings.TrimPrefix(event, usageEvent) {
				t.Errorf("%s: got %q for %q", c.coding, got, event)
			}
		}
		if got := call.Finish(http.StatusOK, false); len(h) != 0 || got.Output != 3 {
			t.Errorf("%s: used %+v, with the header %v", c.coding, got, h)
		}
	}
}

// members makes each flush a gzip member of its own.
type members struct {
	*gzip.Writer
	to io.Writer
}

func (m members) Flush() error {
	defer m.Reset(m.to)
	return m.Close()
}

func TestAHugeAnswerTakesLittleMemory(t *testing.T) {
	piece := bytes.Repeat([]byte(`0.25,"text",`), 4000)
	for _, start := range []string{`{"data":[`, `data: {"data":[`} {
		c := newCall(Completions, streamRequest)
		a := c.Answer(http.StatusOK, header.Map{})
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		a.Filter([]byte(start))
		for range 200 {
			a.Filter(piece)
		}
		a.Filter([]byte(`0],"usage":{"prompt_tokens":10}}`))
		runtime.ReadMemStats(&after)
		if got := c.Finish(http.StatusOK, false); got.Input != 10 || after.TotalAlloc-before.TotalAlloc > 1<<20 {
			t.Errorf("%s: used %+v, and allocated %d bytes", start, got, after.TotalAlloc-before.TotalAlloc)
		}
	}
}

func TestAskingForUsageKeepsEveryOtherByte(t *testing.T) {
	for request, want := range map[string]string{
		` {"stream": true} `:                                          ` {"stream": true,"stream_options":{"include_usage":true}} `,
		`{"stream_options":null,"stream":true}`:                       `{"stream_options":{"include_usage":true},"stream":true}`,
		`{"stream_options":{ },"stream":true}`:                        `{"stream_options":{"include_usage":true},"stream":true}`,
		`{"stream_options":{"a":1.0},"stream":true}`:                  `{"stream_options":{"a":1.0,"include_usage":true},"stream":true}`,
		`{"stream_options":{"include_usage": false},"stream":true}`:   `{"stream_options":{"include_usage": true},"stream":true}`,
		`{"stream_options":{"include_usage":true},"stream":true}`:     "",
		`{"stream_options":{},"stream_options":{},"stream":true}`:     "",
		`{"stream":false,"tools":[{"stream":true}],"a":"\"stream\""}`: "",
		`{"stream":true`: "",
	} {
		if got := string(NewCall(Completions, -1).ReadRequest([]byte(request))); got != want {
			t.Errorf("%s became %s", request, got)
		}
		if got := NewCall(Messages, -1).ReadRequest([]byte(request)); got != nil {
			t.Errorf("for Anthropic, %s became %s", request, got)
		}
	}
}

func TestTheEstimate(t *testing.T) {
	image := `{"messages":[{"url":"data:image/png;base64,` + strings.Repeat("A", 1<<20) + `"}]}`
	for request, want := range map[string]headgate.TokenEstimate{
		`{"max_completion_tokens":1e2,"n":3}`:   {Input: 9, MaxOutput: 300},
		`{"max_tokens":1,"MAX_TOKENS":"700"}`:   {Input: 9, MaxOutput: 700},
		`{"max_tokens":-1,"a":[{"n":2}],"b":0}`: {Input: 10},
		image:                                   {Input: 1006},
		image[1:]:                               {Input: maxBlindEstimate},
	} {
		if got := *newCall(Completions, request).Estimate(); got != want {
			t.Errorf("%.60s: got %+v, want %+v", request, got, want)
		}
	}
}

func TestAcceptEncodingIsNarrowed(t *testing.T) {
	for sent, want := range map[string]string{"br, GZIP;q=0.5, zstd": "GZIP;q=0.5", "br": "identity", "*": "identity", "gzip,deflate": "gzip,deflate"} {
		h := header.Map{"Accept-Encoding": {sent}}
		if NarrowAcceptEncoding(h); header.Get(h, "Accept-Encoding") != want {
			t.Errorf("%s became %v", sent, h)
		}
	}
}

func FuzzARewrittenRequestAsksForUsage(f *testing.F) {
	f.Add(`{"stream":true,"stream_options":{"include_usage":false,"a":[]},"n":2}`)
	f.Fuzz(func(t *testing.T, request string) {
		rewritten := NewCall(Completions, -1).ReadRequest([]byte(request))
		if rewritten == nil {
			return
		}
		var got struct {
			Stream  bool
			Options struct {
				IncludeUsage bool `json:"include_usage"`
			} `json:"stream_options"`
		}
		if err := json.Unmarshal(rewritten, &got); err != nil || !got.Stream || !got.Options.IncludeUsage {
			t.Errorf("%s: %v", rewritten, err)
		}
	})
}

func FuzzAnAnswerReadsAlikeHoweverItIsSplit(f *testing.F) {
	f.Add(word+usageEvent+done, uint8(1))
	f.Add(strings.ReplaceAll(opening+usageEvent, "\n", "\r\n"), uint8(3))
	f.Add(`{"a":["\\",{"usage":{"prompt_tokens":9}}],"b":"\""}`, uint8(0))
	f.Fuzz(func(t *testing.T, answer string, size uint8) {
		read := func(answer string, size int) (string, *headgate.TokenUsage) {
			c := newCall(Completions, streamRequest)
			return forward(c, header.Map{}, answer, size), c.Finish(http.StatusOK, false)
		}
		whole, wholeUsage := read(answer, len(answer)+1)
		split, splitUsage := read(answer, int(size)+1)
		if whole != split || !gocmp.Equal(wholeUsage, splitUsage) || whole != answer && !strings.Contains(answer, "usage") {
			t.Errorf("whole: %q, %+v; split: %q, %+v", whole, wholeUsage, split, splitUsage)
		}
		if json.Valid([]byte(answer)) {
			if _, got := read(`{"x":`+answer+`,"y":[],"usage":{"input_tokens":7}}`, int(size)+1); got == nil || got.Input != 7 {
				t.Errorf("beside that value, the usage is %+v", got)
			}
		}
	})
}
