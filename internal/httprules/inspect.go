package httprules

import (
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/internal/body"
	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/internal/llm"
	"github.com/headgate-go/headgate/policy"
)

// InspectsBodies reports whether the policy reads body.PATH or counts tokens. If not,
// a front need not call Inspect.
func (r *Rules) InspectsBodies() bool { return r.policy.NeedsBodies() }

// Inspection is the reading of one request's body, and of its answer's.
type Inspection struct {
	// Model is nil unless a limit counts the request's tokens. Give it to the request's
	// meter, and pass the answer through it.
	Model *llm.Call

	request  *Request
	needs    headgate.BodyNeeds
	endpoint llm.Endpoint
	// fields has one for each of needs.Fields, once the body has been read.
	fields []body.Field
}

// NeedsInspection reports whether Inspect would return anything. It allocates nothing
// for an ordinary request.
func (r *Request) NeedsInspection(g *headgate.Gate) bool {
	needs := r.bodyNeeds(g)
	return needs.Tokens || len(needs.Fields) > 0
}

func (r *Request) bodyNeeds(g *headgate.Gate) headgate.BodyNeeds {
	if !r.HasBody || r.Method == http.MethodConnect { // A tunnel's bytes are no body.
		return headgate.BodyNeeds{}
	}
	needs := g.BodyNeeds(r)
	// To fetch a stored answer uses no tokens, though it shows the usage of the first call.
	needs.Tokens = needs.Tokens && strings.EqualFold(r.Method, http.MethodPost)
	return needs
}

// Inspect returns nil if no rule that may apply to r needs its body or its answer's.
// Call it before Begin. length is that of the body, or negative if unknown.
func (r *Request) Inspect(g *headgate.Gate, length int64) *Inspection {
	needs := r.bodyNeeds(g)
	if !needs.Tokens && len(needs.Fields) == 0 {
		return nil
	}
	in := &Inspection{request: r, needs: needs}
	if needs.Tokens {
		in.endpoint = llm.EndpointOf(r.URL.Path)
		in.Model = llm.NewCall(in.endpoint, length)
	}
	r.inspection = in
	return in
}

// Tokens returns the [headgate.Request].Tokens of r.
func (r *Request) Tokens() *headgate.TokenEstimate {
	if r.inspection == nil {
		return nil
	}
	return r.inspection.Model.Estimate()
}

// NeedsRequestBody reports whether the front should read the whole body, and call SetBody.
func (in *Inspection) NeedsRequestBody() bool {
	return len(in.needs.Fields) > 0 || in.endpoint != llm.Unknown && !body.IsCompressed(in.request.Header)
}

// Required reports whether a request whose body cannot be read must be refused. It is
// not if the body is wanted only for an estimate, or for a limit in shadow mode.
func (in *Inspection) Required() bool { return in.needs.Enforced }

// SetBody takes the whole body, and keeps no reference to it. It returns a body to send
// in its place, or nil; or else a refusal.
func (in *Inspection) SetBody(content []byte) (rewritten []byte, refusal *Refusal) {
	r := in.request
	if len(in.needs.Fields) > 0 {
		paths := make([]string, len(in.needs.Fields))
		for i, name := range in.needs.Fields {
			paths[i] = strings.TrimPrefix(name, policy.BodyPrefix)
		}
		in.fields = body.Read(r.Header, content, paths)
	}
	for _, name := range in.needs.Matched {
		if problem := in.field(name).Problem; problem != "" {
			return nil, new(r.Problem(http.StatusBadRequest, name+" "+problem))
		}
	}
	if in.Model == nil || body.IsCompressed(r.Header) {
		return nil, nil
	}
	return in.Model.ReadRequest(content), nil
}

// SetTooLarge is SetBody for a body of more than most bytes. It returns nil if the
// request may go on without its body's being read.
func (in *Inspection) SetTooLarge(most int64) *Refusal {
	if !in.Required() {
		return nil
	}
	detail := "a rule reads this request's body, which must be at most " + strconv.FormatInt(most, 10) + " bytes"
	return new(in.request.Problem(http.StatusRequestEntityTooLarge, detail))
}

// EditRequest prepares the header that goes to the upstream, so that the answer can be read.
func (in *Inspection) EditRequest(h header.Fields) {
	if in.Model != nil {
		llm.NarrowAcceptEncoding(h)
	}
}

func (in *Inspection) field(name string) body.Field {
	if i := slices.Index(in.needs.Fields, name); i >= 0 && in.fields != nil {
		return in.fields[i]
	}
	return body.Field{}
}

// unreadable stands for the value of a field that has a problem. Without one, a limit
// would skip the request for lack of its key.
const unreadable = "?"

// readBodyField reads body.PATH.
func (r *Request) readBodyField(name string, into *policy.Sent) {
	if r.inspection == nil {
		return
	}
	field := r.inspection.field(name)
	if field.Problem != "" {
		into.Add(unreadable)
		into.Optional = true
		into.Ambiguous = field.Problem
		return
	}
	for _, value := range field.Values {
		into.Add(value)
	}
	into.Optional = field.Optional
}
