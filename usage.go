package headgate

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/shed"
)

// Outcome is how a request's work ended.
type Outcome uint8

const (
	// Served means that the backend answered, even if it said no: any status
	// that is not named below.
	Served Outcome = iota + 1
	// Failed means an error that says nothing about load: any other 5xx.
	Failed
	// Overloaded means that the backend refused or timed out: 429, 503 or 504.
	Overloaded
	// Abandoned means that the client left before the end.
	Abandoned
)

// shedOutcomes holds each Outcome in the shedder's terms.
var shedOutcomes = [...]shed.Outcome{Served: shed.Served, Failed: shed.Failed, Overloaded: shed.Overloaded, Abandoned: shed.Abandoned}

// Usage is how a request ended, and what it used.
type Usage struct {
	// Outcome is for work that has no HTTP status. If it is zero, it follows from
	// Abandoned and Status.
	Outcome Outcome
	// Status is the HTTP status, or zero if there was none. It decides count_status.
	Status int
	// Abandoned means that the client left before the end. A unit that was not
	// reported then costs its estimate, as it does after a Status of 504.
	Abandoned bool

	Rows float64
	// Bytes is the size of the request's body plus the response's.
	Bytes int64
	// Latency is the backend's time. Pass.Done takes zero to mean the time
	// since the request was admitted.
	Latency time.Duration
	// Cost reports amounts by unit. One for request units replaces the formula.
	Cost map[string]float64
	// Tokens, if set, is what a call to a language model used.
	Tokens *TokenUsage
}

// ErrInvalidAmount is returned for an amount that is negative, NaN or above limit.MaxAmount.
var ErrInvalidAmount = errors.New("an amount must be between 0 and 1e15")

func validAmount(v float64) bool { return v >= 0 && v <= limit.MaxAmount }

func (u *Usage) validate() error {
	if !validAmount(u.Rows) || !validAmount(float64(u.Bytes)) || u.Latency < 0 {
		return fmt.Errorf("rows, bytes and latency: %w", ErrInvalidAmount)
	}
	for unit, amount := range u.Cost {
		if !validAmount(amount) {
			return fmt.Errorf("cost of %.64q: %w", unit, ErrInvalidAmount)
		}
	}
	return nil
}

func (u *Usage) outcome() Outcome {
	switch {
	case u.Outcome >= Served && u.Outcome <= Abandoned:
		return u.Outcome
	case u.Abandoned:
		return Abandoned
	case u.Status == http.StatusTooManyRequests || u.Status == http.StatusServiceUnavailable || u.Status == http.StatusGatewayTimeout:
		return Overloaded
	case u.Status >= http.StatusInternalServerError:
		return Failed
	}
	return Served
}

// cutShort reports whether the work may have gone on after the last that was
// heard of it, so that its report was lost.
func (u *Usage) cutShort() bool {
	return u.outcome() == Abandoned || u.Status == http.StatusGatewayTimeout
}

// statusClientClosed is nginx's status, and gRPC's, for a client that left.
const statusClientClosed = 499

// statusKnown is false if there is no status, or only an error that the
// client's leaving may have caused.
func (u *Usage) statusKnown() bool {
	return u.Status != 0 && (u.outcome() != Abandoned || u.Status < statusClientClosed)
}

// noteError gives a status to work that failed without one, so that the shedder
// does not take a quick failure for health.
func (u *Usage) noteError(err error) {
	switch {
	case err == nil || u.Status != 0:
	case errors.Is(err, context.Canceled):
		u.Abandoned = true
	case errors.Is(err, context.DeadlineExceeded):
		u.Status = http.StatusGatewayTimeout
	default:
		u.Status = http.StatusInternalServerError
	}
}
