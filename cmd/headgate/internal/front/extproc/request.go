package extproc

import (
	"cmp"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strings"

	extprocpb "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"

	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/internal/httprules"
	"github.com/headgate-go/headgate/internal/observe"
)

// requestState is what a call knows of its request.
type requestState struct {
	// fields is the header as the rules read and edit it, and inEnvoy as Envoy has it.
	fields, inEnvoy header.Map
	// length is the Content-Length, or -1.
	length int64
	// asked is the mode in which the body was asked for.
	asked      bodyMode
	inspection inspection
	upload     upload
}

func (c *call) onRequestHeaders(m *message) {
	c.processor.filter.noteRequest(true)
	if c.observing {
		c.processor.filter.noteObserving()
	}
	if m.pseudo.method == "" {
		c.processor.filter.noteHeadersWithheld()
	}
	wellFormed := c.describe(m)
	switch {
	case !wellFormed:
		c.refuseUnseen(http.StatusBadRequest, "the request target is malformed")
	case c.overBound:
		c.refuseUnseen(http.StatusServiceUnavailable, tooManyRequests)
	case c.awaitBody():
		c.continueRequest()
	case c.admit():
		c.watchUpload()
		c.continueRequest()
	}
}

// refuseUnseen answers a request that no rule will see, and gives it its line in the access log.
func (c *call) refuseUnseen(status int, detail string) {
	r := &c.x.Request
	observe.Of(c.processor.gate).Refuse(r.Method, r.Header, status)
	c.refuse(r.Problem(status, detail))
}

// describe fills in the exchange, and reports whether its target could be parsed.
func (c *call) describe(m *message) bool {
	h, pseudo := m.fields, m.pseudo
	rules := c.processor.front.Rules()
	peer := c.peer(rules, m.source, h)
	c.request = requestState{
		fields:  h,
		inEnvoy: maps.Clone(h),
		length:  httprules.ContentLength(h),
	}
	// What follows such a header is no body, but a WebSocket or the like.
	isTunnel := pseudo.method == http.MethodConnect || pseudo.method == http.MethodGet && c.request.length < 0 && header.Has(h, "Upgrade")
	target, err := url.ParseRequestURI(cmp.Or(pseudo.path, "/")) // CONNECT has no path.
	if err != nil {
		target = new(url.URL)
	}
	c.x.Front = c.processor.front
	c.x.Request = httprules.Request{
		Rules:   rules,
		Method:  pseudo.method,
		Host:    cmp.Or(pseudo.authority, header.Get(h, "Host")),
		Target:  pseudo.path,
		URL:     target,
		Header:  h,
		Peer:    peer,
		TLS:     pseudo.scheme == "https",
		HasBody: !m.endOfStream && c.request.length != 0 && !isTunnel,
	}
	return err == nil
}

// peer returns the other end of the client's connection, from which the rules go on
// as they do in the proxy. Only Envoy's attribute can say it. Without that, Envoy itself is the peer
// if it is a trusted proxy and names a client. Otherwise there is none, as all clients would share Envoy's address.
func (c *call) peer(rules *httprules.Rules, source string, h header.Map) string {
	if source != "" {
		dropEnvoysHop(h, source)
		return source
	}
	namesClient := header.Has(h, "X-Forwarded-For") || header.Has(h, rules.ClientIPHeader())
	if envoy := envoyAddress(c.stream.Context()); namesClient && rules.Trusts(envoy) {
		return envoy
	}
	c.processor.filter.noteNoAddress()
	return ""
}

// dropEnvoysHop takes source off the end of X-Forwarded-For, where Envoy has put it.
// It would look like the claim of a proxy that nobody trusts.
func dropEnvoysHop(h header.Map, source string) {
	const name = "X-Forwarded-For"
	lines := h[name]
	host, _, err := net.SplitHostPort(source)
	if len(lines) != 1 || err != nil { // Envoy joins the lines.
		return
	}
	comma := strings.LastIndexByte(lines[0], ',')
	switch {
	case strings.TrimSpace(lines[0][comma+1:]) != host:
	case comma < 0:
		delete(h, name)
	default:
		lines[0] = lines[0][:comma]
	}
}

// admit reports whether the request goes to the backend. If not, it has been answered.
func (c *call) admit() bool {
	x := &c.x
	if !c.decide() {
		c.refuse(x.Refusal())
		return false
	}
	x.Start(c.stream.Context())
	c.stage = admitted
	if in := c.request.inspection; in.Inspection != nil {
		x.Meter.Model = in.Model
	}
	if x.IsShared() {
		c.answerFromCache()
		return false
	}
	c.response.fill.lead(x)
	return true
}

func (c *call) refuse(refusal httprules.Refusal) {
	h := header.Map{}
	if refusal.Status == http.StatusServiceUnavailable && c.x.Decision.Reason == "" { // The node has no room.
		h.Set("Retry-After", "1")
	}
	status, body := refusal.Render(h)
	c.answer(status, h, body, cmp.Or(string(c.x.Decision.Reason), "refused"))
}

func (c *call) answerFromCache() {
	x := &c.x
	isHead := x.Request.Method == http.MethodHead
	if isHead {
		// Envoy takes Content-Length from the body that it is given, and sends a HEAD none of it.
		x.Request.Method = http.MethodGet
	}
	h := header.Map{}
	status, body := x.SharedAnswer(h)
	x.ResponseHeader(status, h)
	if !isHead {
		x.Body(body)
	}
	x.End(h, status, false)
	c.answer(status, h, body, "shared")
}

// continueRequest answers the request's headers.
func (c *call) continueRequest() {
	if edits := c.requestEdits(); edits != nil || c.request.asked != noBody {
		c.send(requestReply(edits, c.request.asked))
	} else {
		c.sendFixed(usualRequestReply)
	}
}

var usualRequestReply = fix(requestReply(nil, noBody))

// requestReply always overrides the modes, which turns off the bodies that nothing needs.
func requestReply(edits *extprocpb.HeaderMutation, body bodyMode) *reply {
	return &reply{
		Response:     &extprocpb.ProcessingResponse_RequestHeaders{RequestHeaders: &extprocpb.HeadersResponse{Response: withHeaders(edits)}},
		ModeOverride: modeOverride(body, noBody, false),
	}
}

// requestEdits returns the changes to the request's header that Envoy has not yet been sent.
func (c *call) requestEdits() *extprocpb.HeaderMutation {
	r := &c.request
	edits := c.mutation(r.inEnvoy, r.fields)
	if edits != nil {
		r.inEnvoy = maps.Clone(r.fields)
	}
	return edits
}
