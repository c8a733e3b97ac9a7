package headgate

import (
	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

// TokenEstimate is what a call to a language model may use. Limits on input_tokens,
// output_tokens and total_tokens reserve it, and admit the call if anything is left.
type TokenEstimate struct {
	Input float64
	// MaxOutput is the most that the model may write. If it is zero, the caller's usual
	// output is reserved, unless NoOutput says that the call has none.
	MaxOutput float64
	NoOutput  bool
}

// TokenUsage is what a call to a language model used. An amount in Usage.Cost takes
// precedence.
type TokenUsage struct {
	// Input includes cached input.
	Input, Output float64
	// Partial means that the model's own count never came, and Output is what was seen.
	// The caller's usual output is then charged if that is more, within MaxOutput and
	// NoOutput, which are as in TokenEstimate.
	Partial   bool
	MaxOutput float64
	NoOutput  bool
}

// tokenParts says which of a call's tokens a limit counts.
type tokenParts uint8

const (
	inputPart tokenParts = 1 << iota
	outputPart
)

var tokenUnits = map[string]tokenParts{
	policy.InputTokens:  inputPart,
	policy.OutputTokens: outputPart,
	policy.TotalTokens:  inputPart | outputPart,
}

func (parts tokenParts) of(input, output float64) (sum float64) {
	if parts&inputPart != 0 && validAmount(input) {
		sum += input
	}
	if parts&outputPart != 0 && validAmount(output) {
		sum += output
	}
	return min(sum, limit.MaxAmount)
}

// reserveTokens is estimate for a call that has a TokenEstimate.
func (c *call) reserveTokens(m *matchedLimit) {
	t, r, q := c.tokens, m.rule, m.quota.Quota
	output, known := t.MaxOutput, t.MaxOutput > 0 || t.NoOutput || r.tokens == inputPart
	if !known {
		output, known = c.gate.estimates.usualOutput(&c.pricing, r, m.key)
	}
	amount := min(r.tokens.of(t.Input, output), q.capacity())
	if !known {
		c.estimateFromHistory(m)
		if m.amount >= amount {
			return
		}
	}
	m.amount = amount
	m.least = max(m.least, leastLeft(q, amount, min(1, q.capacity())))
}

// reserveInFull debits the rest of each reservation that was admitted on less, as the
// engine does for a token bucket. Otherwise each refund from an earlier call would let
// in another, and together they could overshoot a window by more than one call.
func (c *call) reserveInFull() {
	for i := range c.limits {
		m := &c.limits[i]
		if m.rule.tokens != 0 && m.took() && m.charge.Amount < m.amount {
			rest := *m.charge // the charge itself stays open
			rest.Settle(m.amount)
			m.charge.Amount = m.amount
		}
	}
}

// tokenAmount returns what a call comes to under a limit on tokens, and whether that was
// measured. If ok is false, u does not say.
func (e *estimates) tokenAmount(p *pricing, r *limitRule, k limit.Key, u *Usage) (amount float64, isMeasured, ok bool) {
	input, hasInput := u.Cost[policy.InputTokens]
	output, hasOutput := u.Cost[policy.OutputTokens]
	_, hasOwnUnit := u.Cost[r.Unit]
	t := u.Tokens
	if t == nil && (!hasInput || !hasOutput) {
		return 0, false, false
	}
	if !hasInput {
		input = t.Input
	}
	if !hasOutput {
		output = t.Output
	}
	isMeasured = hasOutput || !t.Partial
	switch {
	case r.tokens&outputPart == 0:
	case !isMeasured:
		output = max(output, e.unseenOutput(p, r, k, t))
	case (t == nil || !t.NoOutput) && validAmount(output) && output > 0:
		e.add(p.outputKey(r, k), output, callerGain)
		e.add(p.outputKey(r, everyone), output, averageGain)
	}
	return r.tokens.of(input, output), isMeasured, !hasOwnUnit
}

// unseenOutput is what a model is taken to have written for a call that was cut short.
func (e *estimates) unseenOutput(p *pricing, r *limitRule, k limit.Key, t *TokenUsage) float64 {
	usual, known := e.usualOutput(p, r, k)
	switch {
	case !known && r.tokens == outputPart:
		usual = r.Estimate
	case !known:
		usual = r.Estimate - t.Input
	}
	switch {
	case t.NoOutput:
		return 0
	case t.MaxOutput > 0:
		return min(usual, t.MaxOutput)
	}
	return usual
}

// usualOutput returns the caller's recent output. For a new caller it returns the
// average of all, unless the limit has an estimate of its own for those.
func (e *estimates) usualOutput(p *pricing, r *limitRule, k limit.Key) (output float64, known bool) {
	output, known = e.get(p.outputKey(r, k))
	if !known && r.Estimate == 0 {
		output, known = e.get(p.outputKey(r, everyone))
	}
	if !known {
		return 0, false
	}
	return output, true
}

// outputKey keeps a caller's output apart from its whole amounts.
func (p *pricing) outputKey(r *limitRule, k limit.Key) uint64 { return ^p.estimateKey(r, k) }
