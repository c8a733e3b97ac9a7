package llm

import (
	"bytes"
	"errors"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/headgate-go/headgate/internal/body"
	"github.com/headgate-go/headgate/limit"
)

const (
	// bytesPerToken is the usual figure for English text.
	bytesPerToken = 4
	// An image, a sound or a file in base64 is taken for attachmentTokens, whatever its size.
	attachmentTokens = 1000
	minAttachment    = 1024
	// maxBlindEstimate bounds the estimate for a body that was not read. A huge one is
	// mostly attachments.
	maxBlindEstimate = 100_000
)

func tokensIn(size int64) float64 { return math.Ceil(float64(size) / bytesPerToken) }

// ReadRequest reads the request's whole body, which is not compressed. It returns a
// body to send in its place, or nil to send it unchanged. It refuses nothing.
func (c *Call) ReadRequest(content []byte) (rewritten []byte) {
	if c.estimate == nil {
		return nil
	}
	c.estimate.Input = min(tokensIn(int64(len(content))), maxBlindEstimate)
	r := request{content: content, decoder: body.NewJSONDecoder(content), choices: 1}
	if err := r.read(); err != nil {
		return nil
	}
	c.estimate.Input = tokensIn(int64(len(content)-r.attachedBytes)) + attachmentTokens*float64(r.attachments)
	c.estimate.MaxOutput = min(r.maxTokens*r.choices, limit.MaxAmount)
	c.background = r.background && c.endpoint == Responses
	c.mayLackUsage = c.background
	if c.endpoint != Completions || !r.stream {
		return nil
	}
	c.mayLackUsage = r.irregular
	if r.irregular || string(r.text(r.includeUsage)) == "true" {
		return nil
	}
	c.hidesUsage = true
	return r.askForUsage()
}

// span is where a value lies in the body. The zero span is that of an absent one.
type span struct{ start, end int }

// request is what a body says about its call.
type request struct {
	content []byte
	decoder *jsontext.Decoder

	maxTokens, choices         float64
	attachments, attachedBytes int
	stream, background         bool
	// irregular means that servers may disagree on whether to stream, or on the options.
	irregular bool

	whole, streamFlag, options, includeUsage span
}

var errNotObject = errors.New("the body is not one JSON object")

func (r *request) text(s span) []byte { return r.content[s.start:s.end] }

func (r *request) read() (err error) {
	if r.decoder.PeekKind() != '{' {
		return errNotObject
	}
	if r.whole, err = r.members(r.parameter); err != nil {
		return err
	}
	if _, err := r.decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return errNotObject
	}
	return nil
}

// members reads an object. visit must read the value of the member that it is given.
func (r *request) members(visit func(name string) error) (span, error) {
	if _, err := r.decoder.ReadToken(); err != nil {
		return span{}, err
	}
	start := int(r.decoder.InputOffset()) - 1
	for r.decoder.PeekKind() != '}' {
		name, err := r.decoder.ReadToken()
		if err != nil {
			return span{}, err
		}
		if err := visit(name.String()); err != nil {
			return span{}, err
		}
	}
	_, err := r.decoder.ReadToken()
	return span{start, int(r.decoder.InputOffset())}, err
}

func (r *request) parameter(name string) error {
	is := func(wanted string) bool { return strings.EqualFold(name, wanted) }
	if is("stream_options") && r.decoder.PeekKind() == '{' {
		at, err := r.members(r.streamOption)
		r.note(&r.options, at, name == "stream_options")
		return err
	}
	if kind := r.decoder.PeekKind(); kind == '{' || kind == '[' {
		r.irregular = r.irregular || is("stream_options")
		return r.findAttachments()
	}
	at, err := r.value()
	if err != nil {
		return err
	}
	value := string(r.text(span{at.start, min(at.end, at.start+maxScalar)}))
	switch {
	case is("max_tokens"), is("max_completion_tokens"), is("max_output_tokens"):
		r.maxTokens = max(r.maxTokens, count(value))
	case is("n"):
		r.choices = max(r.choices, count(value))
	case is("background"):
		r.background = r.background || isTruthy(value)
	case is("stream"):
		r.stream = r.stream || isTruthy(value)
		r.note(&r.streamFlag, at, name == "stream" && value == "true")
	case is("stream_options"):
		r.note(&r.options, at, name == "stream_options" && value == "null")
	}
	return nil
}

// maxScalar is more than the length of any number or flag that is read.
const maxScalar = 64

func (r *request) streamOption(name string) error {
	at, err := r.value()
	if strings.EqualFold(name, "include_usage") {
		r.note(&r.includeUsage, at, name == "include_usage")
	}
	return err
}

func (r *request) value() (span, error) {
	value, err := r.decoder.ReadValue()
	end := int(r.decoder.InputOffset())
	return span{end - len(value), end}, err
}

// note records where a parameter is, which should be only once and as the API spells it.
func (r *request) note(parameter *span, at span, regular bool) {
	r.irregular = r.irregular || !regular || *parameter != span{}
	*parameter = at
}

// count takes a number in quotes too, as many servers do. It returns zero for anything else.
func count(value string) float64 {
	n, err := strconv.ParseFloat(strings.Trim(value, `" `), 64)
	if err != nil || math.IsNaN(n) || n < 1 {
		return 0
	}
	return min(math.Ceil(n), limit.MaxAmount)
}

func isTruthy(value string) bool { return value != "false" && value != "null" && value != "0" }

// findAttachments reads an object or a list, and counts the long strings in it that
// are data URLs or base64.
func (r *request) findAttachments() error {
	for depth := r.decoder.StackDepth(); ; {
		if r.decoder.PeekKind() != '"' {
			if _, err := r.decoder.ReadToken(); err != nil || r.decoder.StackDepth() == depth {
				return err
			}
			continue
		}
		text, err := r.decoder.ReadValue()
		if err != nil {
			return err
		}
		if len(text) >= minAttachment && isAttachment(text[1:minAttachment-1]) {
			r.attachments++
			r.attachedBytes += len(text)
		}
	}
}

func isAttachment(start []byte) bool {
	const base64 = `ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/\`
	if bytes.HasPrefix(start, []byte("data:")) {
		return bytes.Contains(start, []byte(";base64,"))
	}
	// Upper case and digits tell it from a run of letters.
	return len(bytes.TrimLeft(start, base64)) == 0 && bytes.ContainsAny(start, "ABCDEFGH") && bytes.ContainsAny(start, "0123456789")
}

// askForUsage sets stream_options.include_usage, and keeps every other byte.
func (r *request) askForUsage() []byte {
	replace := func(s span, text string) []byte {
		return slices.Concat(r.content[:s.start], []byte(text), r.content[s.end:])
	}
	beforeEnd := func(object span) span { return span{object.end - 1, object.end - 1} }
	options := r.text(r.options)
	switch {
	case r.includeUsage != span{}:
		return replace(r.includeUsage, "true")
	case len(options) == 0:
		return replace(beforeEnd(r.whole), `,"stream_options":{"include_usage":true}`)
	case bytes.Contains(options, []byte(":")):
		return replace(beforeEnd(r.options), `,"include_usage":true`)
	}
	return replace(r.options, `{"include_usage":true}`) // for null or {}
}
