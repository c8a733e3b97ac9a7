package identity

import (
	"context"
	"hash/maphash"
	"strings"

	"github.com/headgate-go/headgate/policy"
)

// Request is the policy.Resolver of one request. It answers from the caches, and
// notes what they lack for Wait. An answer, once given, does not change, so a
// request that is classified again sees the same caller. It is for one goroutine.
type Request struct {
	set       *Set
	questions []question
}

// question is for a verifier or for a lookup.
type question struct {
	verifier *verifier
	lookup   *lookup
	// tokenHash tells apart the tokens of a repeated cookie.
	tokenHash uint64
	// credential is kept only while the answer is pending.
	credential string
	result
}

// result is an answer and, if it has no fields, the reason in words that quote no value.
type result struct {
	policy.Answer
	why string
}

var pending = result{Answer: policy.Answer{Status: policy.Pending}}

var tokenSeed = maphash.MakeSeed()

// Reset makes r ready for a request under s.
func (r *Request) Reset(s *Set) {
	r.set = s
	clear(r.questions)
	r.questions = r.questions[:0]
}

// Token implements policy.Resolver.
func (r *Request) Token(from, token string) policy.Answer {
	v := r.set.verifier(from)
	hash := maphash.String(tokenSeed, token)
	for i := range r.questions {
		if q := &r.questions[i]; q.verifier == v && q.tokenHash == hash {
			return q.Answer
		}
	}
	return r.add(question{verifier: v, tokenHash: hash, result: v.cached(token)}, token)
}

// Lookup implements policy.Resolver.
func (r *Request) Lookup(name, key string) policy.Answer {
	l := r.set.lookup(name)
	for i := range r.questions {
		if r.questions[i].lookup == l {
			return r.questions[i].Answer
		}
	}
	return r.add(question{lookup: l, result: l.cached(key)}, key)
}

func (r *Request) add(q question, credential string) policy.Answer {
	if q.Status == policy.Pending {
		q.credential = strings.Clone(credential)
	}
	r.questions = append(r.questions, q)
	return q.Answer
}

// Wait answers every pending question, with Unavailable if need be. It reports
// whether all of those answers identified the caller.
func (r *Request) Wait(ctx context.Context) (identified bool) {
	// Lookups start first, so that their waits overlap.
	flights := make([]*flight, len(r.questions))
	for i, q := range r.questions {
		if q.Status == policy.Pending && q.lookup != nil {
			flights[i] = q.lookup.fetch(q.credential)
		}
	}
	identified = true
	for i := range r.questions {
		q := &r.questions[i]
		switch {
		case q.Status != policy.Pending:
			continue
		case q.lookup != nil:
			q.result = flights[i].wait(ctx)
		default:
			q.result = q.verifier.verify(ctx, q.credential)
		}
		q.credential = ""
		identified = identified && q.Status == policy.Known
	}
	return identified
}

// Finding is what one token or lookup said of a request.
type Finding struct {
	// Name is "jwt", or the lookup's.
	Name string
	policy.Answer
	// Why says why the answer has no fields.
	Why string
}

// Findings returns the answers that r has given.
func (r *Request) Findings() []Finding {
	findings := make([]Finding, len(r.questions))
	for i, q := range r.questions {
		findings[i] = Finding{"jwt", q.Answer, q.why}
		if q.lookup != nil {
			findings[i].Name = q.lookup.Name
		}
	}
	return findings
}
