package httprules

import (
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/internal/llm"
)

// modelAPI is whose error shape a request's client expects.
type modelAPI uint8

const (
	noModelAPI modelAPI = iota
	openAI
	anthropic
)

// maxSDKWait is the longest wait after which an SDK is let to retry. Most of them sleep
// for all of Retry-After, even if that is hours.
const maxSDKWait = time.Minute

// modelAPI tells a call to a model by its client or its path. Other services have paths
// that end in /messages or /responses, so those count only if the policy counts tokens.
func (r *Request) modelAPI() modelAPI {
	switch agent := header.Get(r.Header, "User-Agent"); {
	case header.Has(r.Header, "Anthropic-Version"):
		return anthropic
	case strings.Contains(agent, "OpenAI/") && header.Has(r.Header, "X-Stainless-Lang"):
		return openAI
	case r.URL == nil:
		return noModelAPI
	case strings.HasSuffix(r.URL.Path, "/chat/completions"):
		return openAI
	case !r.Rules.countsTokens:
		return noModelAPI
	}
	switch llm.EndpointOf(r.URL.Path) {
	case llm.Unknown:
		return noModelAPI
	case llm.Messages:
		return anthropic
	}
	return openAI
}

// modelError is the body of an error in either API. It keeps the members that Headgate
// adds to a problem, which the SDKs ignore.
type modelError struct {
	Type  string      `json:"type,omitempty"`
	Error errorObject `json:"error"`

	Reason       string   `json:"reason,omitempty"`
	Limit        string   `json:"limit,omitempty"`
	Violated     []string `json:"violated-policies,omitempty"`
	RetryAfterMS int64    `json:"retry_after_ms,omitempty"`
}

type errorObject struct {
	Type    string `json:"type"`
	Message string `json:"message"`
	// OpenAI's errors always have these, and Anthropic's never do.
	Param json.RawMessage `json:"param,omitempty"`
	Code  string          `json:"code,omitempty"`
}

// renderForModelAPI is problem.render for a client of a model's API.
func (f Refusal) renderForModelAPI(api modelAPI, h header.Fields) []byte {
	p := f.problem()
	e := modelError{Reason: p.Reason, Limit: p.Limit, RetryAfterMS: p.RetryAfterMS}
	for _, l := range p.limits {
		if l.Denied {
			e.Violated = append(e.Violated, l.Name)
		}
	}
	e.Error = errorObject{Type: errorType(api, f.Status), Message: p.Detail}
	if api == anthropic {
		e.Type = "error"
	} else {
		e.Error.Param = json.RawMessage("null")
		e.Error.Code = openAICode(f.Status, p.Reason)
	}
	if d := f.decision; d != nil {
		adviseSDK(h, d)
		if d.RetryAfter > 0 {
			e.Error.Message += "; try again in " + (time.Duration(RoundUp(d.RetryAfter, time.Second)) * time.Second).String()
		}
	}
	body, _ := json.Marshal(e) // Strings and integers always encode.
	body = append(body, '\n')
	h.Set("Content-Type", "application/json")
	h.Set("Content-Length", strconv.Itoa(len(body)))
	h.Set("Cache-Control", "no-store")
	return body
}

// adviseSDK sets the header that the official SDKs obey before any status. They then
// wait for Retry-After, which is at least a second.
func adviseSDK(h header.Fields, d *headgate.Decision) {
	passes := d.Reason == headgate.ConcurrencyLimited || d.Reason == headgate.StoreUnavailable || d.Reason == headgate.Shed
	retry := d.RetryAfter <= maxSDKWait && (d.RetryAfter > 0 || passes)
	h.Set("X-Should-Retry", strconv.FormatBool(retry))
	if header.Has(h, allowOrigin) {
		header.Add(h, "Access-Control-Expose-Headers", "X-Should-Retry")
	}
}

func errorType(api modelAPI, status int) string {
	switch {
	case status == http.StatusTooManyRequests:
		return "rate_limit_error"
	case api == openAI && status >= http.StatusInternalServerError:
		return "server_error"
	case api == openAI:
		return "invalid_request_error"
	}
	switch status {
	case http.StatusUnauthorized:
		return "authentication_error"
	case http.StatusPaymentRequired:
		return "billing_error"
	case http.StatusForbidden:
		return "permission_error"
	case http.StatusRequestEntityTooLarge:
		return "request_too_large"
	case http.StatusServiceUnavailable:
		return "overloaded_error"
	case http.StatusGatewayTimeout:
		return "timeout_error"
	}
	if status >= http.StatusInternalServerError {
		return "api_error"
	}
	return "invalid_request_error"
}

func openAICode(status int, reason string) string {
	switch {
	case status == http.StatusTooManyRequests:
		return "rate_limit_exceeded"
	case reason != "":
		return reason
	}
	return strings.ToLower(strings.ReplaceAll(http.StatusText(status), " ", "_"))
}
