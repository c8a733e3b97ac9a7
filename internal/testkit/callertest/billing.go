package callertest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// Billing answers lookups.
type Billing struct {
	URL string
	// Down makes it answer 503, and Hangs makes it wait until its client leaves.
	Down, Hangs atomic.Bool
	// Calls counts its requests, and InFlight those that it has not answered.
	Calls, InFlight atomic.Int64
	// Delay, if set before the first call, is how long each takes.
	Delay   time.Duration
	answers sync.Map
}

// NewBilling starts a service that knows no key, and ends with the test.
func NewBilling(t testing.TB) *Billing {
	b := new(Billing)
	server := httptest.NewServer(http.HandlerFunc(b.serve))
	t.Cleanup(server.Close)
	b.URL = server.URL + "/lookup"
	return b
}

// Set gives a key its answer, in JSON.
func (b *Billing) Set(key, answer string) { b.answers.Store(key, answer) }

// Delete makes a key unknown.
func (b *Billing) Delete(key string) { b.answers.Delete(key) }

// Section returns a policy's lookups section, which looks up header.x-api-key as customer.
func (b *Billing) Section(settings string) string {
	return fmt.Sprintf("lookups: [{name: customer, key: header.x-api-key, url: %q, %s}]\n", b.URL, settings)
}

func (b *Billing) serve(w http.ResponseWriter, r *http.Request) {
	b.Calls.Add(1)
	b.InFlight.Add(1)
	defer b.InFlight.Add(-1)
	var question map[string]string
	err := json.NewDecoder(r.Body).Decode(&question)
	answer, known := b.answers.Load(question["key"])
	time.Sleep(b.Delay)
	switch {
	case err != nil || r.Method != http.MethodPost:
		w.WriteHeader(http.StatusBadRequest)
	case b.Hangs.Load():
		<-r.Context().Done()
	case b.Down.Load():
		w.WriteHeader(http.StatusServiceUnavailable)
	case known:
		fmt.Fprint(w, answer)
	default:
		http.NotFound(w, r)
	}
}
