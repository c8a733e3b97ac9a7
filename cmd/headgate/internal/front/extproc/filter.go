package extproc

import (
	"context"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/peer"
)

const (
	// inARow is how often a symptom must repeat to be blamed on the filter's
	// configuration. A client that leaves can cause one of them.
	inARow = 10
	// maxEnvoys bounds how many Envoys that send no bodies are remembered.
	maxEnvoys = 4096
)

// filterEvidence is what the streams so far say about how Envoy's filter is configured.
type filterEvidence struct {
	log *slog.Logger

	// These are set once any body of a request, or of a response, has come.
	sendsUploads, sendsResponses atomic.Bool
	cutOffWaits, missingRequests atomic.Int32
	warned                       struct{ observing, address, headers, body, end, waits, requests sync.Once }

	mu sync.Mutex
	// withoutBodies holds the address of each Envoy that did not send the last body that it was asked for.
	withoutBodies map[string]bool
}

func (f *filterEvidence) warn(once *sync.Once, problem, fix string) {
	once.Do(func() { f.log.Warn("ext_proc: "+problem, "fix", fix) })
}

func (f *filterEvidence) noteObserving() {
	f.warn(&f.warned.observing, "Envoy's filter is in observability mode, so requests are counted but nothing is enforced", "turn observability_mode off")
}

func (f *filterEvidence) noteNoAddress() {
	f.warn(&f.warned.address, "Envoy does not say where a request came from, so it has no ip", "add source.address to the filter's request_attributes")
}

func (f *filterEvidence) noteHeadersWithheld() {
	f.warn(&f.warned.headers, "Envoy keeps back a request's :method, so rules on it, and on any other header that is kept back, enforce nothing", "remove the filter's forward_rules")
}

// setOnce spares a flag that all streams read the cost of being written by each.
func setOnce(flag *atomic.Bool) {
	if !flag.Load() {
		flag.Store(true)
	}
}

// noteEndMissing records that Envoy sent nothing of a response's body that was asked for.
func (f *filterEvidence) noteEndMissing() {
	if !f.sendsResponses.Load() {
		f.warn(&f.warned.end, "Envoy sent no body of a response whose end a rule needs, unless its client left", "set allow_mode_override")
	}
}

// noteLongWait records whether the stream was closed during a wait for which more time was asked.
func (f *filterEvidence) noteLongWait(cutOff bool) {
	if countInARow(&f.cutOffWaits, cutOff) {
		f.warn(&f.warned.waits, "Envoy keeps closing the streams of requests that wait, and may be letting them pass",
			"set the filter's max_message_timeout, or its message_timeout, to at least --ext-proc-timeout")
	}
}

// noteRequest records whether a stream began with a request's headers. That of
// a reply which Envoy makes before the request reaches the filter does not.
func (f *filterEvidence) noteRequest(hasHeaders bool) {
	if countInARow(&f.missingRequests, !hasHeaders) {
		f.warn(&f.warned.requests, "Envoy keeps sending streams without a request's headers, which enforce nothing", "set request_header_mode to SEND")
	}
}

// countInARow reports whether a symptom has just been seen inARow times.
func countInARow(count *atomic.Int32, seen bool) bool {
	if seen {
		return count.Add(1) == inARow
	}
	if count.Load() != 0 {
		count.Store(0)
	}
	return false
}

// noteBodyMissing records that the Envoy of stream forwarded a request without
// showing its body, and so before it was admitted.
func (f *filterEvidence) noteBodyMissing(stream context.Context) {
	f.warn(&f.warned.body, "Envoy forwarded a request without sending the body that a rule reads", "set allow_mode_override")
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.withoutBodies == nil || len(f.withoutBodies) >= maxEnvoys {
		f.withoutBodies = map[string]bool{}
	}
	f.withoutBodies[envoyHost(stream)] = true
}

// noteBodySent undoes noteBodyMissing.
func (f *filterEvidence) noteBodySent(stream context.Context) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.withoutBodies, envoyHost(stream))
}

// ignoresOverrides reports whether a body from the Envoy of stream is not worth waiting for.
func (f *filterEvidence) ignoresOverrides(stream context.Context) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.withoutBodies) > 0 && f.withoutBodies[envoyHost(stream)]
}

// envoyAddress returns the other end of a stream's connection.
func envoyAddress(stream context.Context) string {
	if p, ok := peer.FromContext(stream); ok {
		return p.Addr.String()
	}
	return ""
}

func envoyHost(stream context.Context) string {
	host, _, _ := net.SplitHostPort(envoyAddress(stream))
	return host
}
