package api

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

// Bounds of a call. They leave room for a caller that passes on every header
// of a browser's request, large tokens and cookies included.
const (
	maxBody        = 256 << 10
	maxAttributes  = 256
	maxNameLength  = 256
	maxValueLength = 32 << 10
	maxUnits       = 32
	// maxMilliseconds, a day, bounds ttl_ms and latency_ms.
	maxMilliseconds = 86_400_000
)

// checkCall is the body of POST /v1/check.
type checkCall struct {
	Attributes attributes `json:"attributes"`
	Cost       cost       `json:"cost"`
	TTL        float64    `json:"ttl_ms"`
}

func (*checkCall) fields() string { return "attributes, cost, ttl_ms" }

// attributes are read token by token, which lets one be a number or a boolean too
// and keeps its text.
type attributes policy.Map

func (a *attributes) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	start, err := d.ReadToken()
	switch {
	case err != nil || start.Kind() == 'n':
		return err
	case start.Kind() != '{':
		return badValue("attributes must be a JSON object")
	}
	*a = attributes{}
	for {
		token, err := d.ReadToken()
		if err != nil || token.Kind() == '}' {
			return err
		}
		name := token.String()
		if token, err = d.ReadToken(); err != nil {
			return err
		}
		switch token.Kind() {
		case 'n', '{', '[':
			return badValue("the attribute %.256q must be a string, a number or a boolean", name)
		}
		(*a)[name] = token.String()
	}
}

func (c *checkCall) validate() error {
	switch {
	case c.Attributes == nil:
		return errors.New(`attributes is required, as in {"attributes": {"user": "42"}}`)
	case len(c.Attributes) > maxAttributes:
		return fmt.Errorf("there are more than %d attributes", maxAttributes)
	}
	for name, value := range c.Attributes {
		canonical := policy.CanonicalName(name)
		other, repeated := value, false
		if canonical != name {
			other, repeated = c.Attributes[canonical]
		}
		switch {
		case name == "" || len(name) > maxNameLength:
			return fmt.Errorf("an attribute's name must have 1 to %d bytes", maxNameLength)
		case len(value) > maxValueLength:
			return fmt.Errorf("the attribute %q is longer than %d bytes", name, maxValueLength)
		case repeated && other != value:
			return fmt.Errorf("the attribute %q is given twice, with different values", canonical)
		case canonical != name:
			delete(c.Attributes, name)
			c.Attributes[canonical] = value
		}
	}
	return checkNumber("ttl_ms", &c.TTL)
}

// doneCall is the body of POST /v1/done.
type doneCall struct {
	Ticket  string   `json:"ticket"`
	Status  float64  `json:"status"`
	Rows    float64  `json:"rows"`
	Bytes   float64  `json:"bytes"`
	Latency *float64 `json:"latency_ms"`
	Cost    cost     `json:"cost"`
}

func (*doneCall) fields() string { return "ticket, status, rows, bytes, latency_ms, cost" }

func (c *doneCall) validate() error {
	err := cmp.Or(
		checkNumber("status", &c.Status),
		checkNumber("rows", &c.Rows),
		checkNumber("bytes", &c.Bytes),
		checkNumber("latency_ms", c.Latency),
	)
	switch {
	case err != nil:
		return err
	case c.Status != 0 && (c.Status < 100 || c.Status > 599 || c.Status != math.Trunc(c.Status)):
		return errors.New("status must be an HTTP status, from 100 to 599")
	case c.Ticket == "":
		return errors.New("ticket is required; a check that returned none needs no done")
	}
	return nil
}

func (c *doneCall) usage() headgate.Usage {
	u := headgate.Usage{Status: int(c.Status), Rows: c.Rows, Bytes: int64(c.Bytes), Cost: c.Cost}
	if c.Latency != nil {
		u.Latency = max(milliseconds(*c.Latency), 1) // Zero would mean that none was reported.
	}
	return u
}

// cost is amounts by unit, in lower case as the policy reads them. A bare number
// is an amount of request units.
type cost map[string]float64

func (c *cost) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	if d.PeekKind() != '{' {
		var amount *float64
		if err := json.UnmarshalDecode(d, &amount); err != nil || amount == nil {
			return err
		}
		*c = cost{policy.RequestUnits: *amount}
		return checkNumber("cost", amount)
	}
	var sent map[string]*float64
	if err := json.UnmarshalDecode(d, &sent); err != nil {
		return err
	}
	if len(sent) > maxUnits {
		return badValue("cost has more than %d units", maxUnits)
	}
	*c = make(cost, len(sent))
	for unit, amount := range sent {
		unit = strings.ToLower(unit)
		_, repeated := (*c)[unit]
		switch {
		case repeated:
			return badValue("cost names a unit twice")
		case unit == "" || len(unit) > maxNameLength:
			return badValue("a unit's name must have 1 to %d bytes", maxNameLength)
		case amount == nil || *amount < 0 || *amount > limit.MaxAmount:
			return numberError("cost." + unit)
		}
		(*c)[unit] = *amount
	}
	return nil
}

// maxNumber returns the bound of a numeric field.
func maxNumber(field string) float64 {
	if field == "ttl_ms" || field == "latency_ms" {
		return maxMilliseconds
	}
	return limit.MaxAmount
}

// checkNumber accepts an absent number.
func checkNumber(field string, n *float64) error {
	if n != nil && (*n < 0 || *n > maxNumber(field)) {
		return numberError(field)
	}
	return nil
}

func numberError(field string) error {
	return badValue("%s must be a number from 0 to %.0f", field, maxNumber(field))
}

func milliseconds(ms float64) time.Duration { return time.Duration(ms * float64(time.Millisecond)) }
