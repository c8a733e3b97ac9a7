package accesslog

import (
	"errors"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/headgate-go/headgate/internal/observe"
)

// Logged is what a line of Headgate's own log says in place of key values.
type Logged struct {
	Rules []Rule
	// Refunded means that the request's limits allowed it, but it was then shed or cancelled.
	Refunded bool
	// Preflight is as in headgate.Request, and Unsettled means that the request's end is unknown.
	Preflight, Unsettled bool
	// Backend is the backend's own time, or zero if the line has none.
	Backend time.Duration
}

// Rule is a limit that matched a request, as in observe.Limit.
type Rule struct {
	Scope       string  `json:"scope"`
	Fingerprint string  `json:"fingerprint"`
	Override    int     `json:"override"`
	Units       float64 `json:"units"`
	Stated      bool    `json:"stated"`
	Rate        string  `json:"rate"`
}

var errLaterFormat = errors.New("written by a later release of Headgate; replay it with that")

// readRules reads the list of limits in Headgate's log. In another's, the field may be anything.
func (p *Parser) readRules() error {
	value, err := p.decoder.ReadValue()
	if err == nil && json.Unmarshal(value, &p.logged.Rules) != nil {
		p.logged.Rules = nil
	}
	return err
}

// readLogged returns nil for a line of another program.
func (p *Parser) readLogged() (*Logged, error) {
	s := p.columns
	switch {
	case s[colHeadgate] == "" || s[colDecision] == "":
		return nil, nil
	case s[colHeadgate] != "1":
		return nil, errLaterFormat
	case s[colDecision] == observe.Refused:
		return nil, ErrBlank // No rule saw the request.
	}
	p.logged.Refunded = s[colDecision] == observe.Shed || s[colDecision] == observe.Canceled
	p.logged.Preflight = s[colPreflight] == "true"
	p.logged.Unsettled = s[colUnsettled] == "true"
	p.logged.Backend = 0
	if ms := amount(s[colBackend]); ms >= 0 {
		p.logged.Backend = max(time.Duration(min(ms*float64(time.Millisecond), float64(maxDuration))), time.Nanosecond)
	}
	return &p.logged, nil
}
