package headgate

import (
	"context"
	"encoding/binary"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/headgate-go/headgate/internal/engine"
	"github.com/headgate-go/headgate/limit"
)

// Errors of Gate.Redeem. After any of them nothing has changed, except that for
// a minute after it expires a ticket is still charged a cost above its estimate.
var (
	ErrBadTicket     = limit.ErrBadTicket
	ErrTicketExpired = limit.ErrTicketExpired
	ErrTicketUsed    = limit.ErrTicketUsed
)

const (
	// defaultTicketTTL outlasts most requests, and frees a lost one's slots soon enough.
	defaultTicketTTL = time.Minute

	// A ticket's note is the pricing, then a line for each charge: one of these
	// marks, and the limit's name.
	markStated    = "="
	markEstimated = "~"
)

// writeTicket hands an allowed call's charges over to a ticket. It returns none
// if there is nothing to settle or release.
func (c *call) writeTicket(ttl time.Duration) string {
	if !slices.ContainsFunc(c.limits, func(m matchedLimit) bool { return m.rule.is(settling) && m.debited() }) {
		return ""
	}
	// Limits on requests go along, since Usage.Cost may restate their amount.
	open := make([]engine.Charge, 0, inlineLimits)
	note := c.pricing.appendTo(make([]byte, 0, 256)) // Both stay on the stack for an ordinary request.
	for i := range c.limits {
		m := &c.limits[i]
		if !m.debited() {
			continue
		}
		mark := markEstimated
		if m.stated {
			mark = markStated
		}
		open = append(open, *m.charge)
		note = append(append(append(note, mark...), m.rule.Name...), '\n')
	}
	c.ticketDebits(ttl)
	return c.gate.node.Ticket(open, note[:len(note)-1], ttl)
}

// appendTo writes what binary.Decode reads, without its reflection.
func (p *pricing) appendTo(b []byte) []byte {
	for _, weight := range [...]float64{p.Price.Base, p.Price.PerRow, p.Price.PerKiB, p.Price.PerMS} {
		b = binary.LittleEndian.AppendUint64(b, math.Float64bits(weight))
	}
	b = binary.LittleEndian.AppendUint32(b, uint32(p.Cost))
	if p.Cached {
		return append(b, 1)
	}
	return append(b, 0)
}

// Redeem is Pass.Done for a ticket. It fails with ErrInvalidAmount if u has
// one, and the ticket is then still good.
func (g *Gate) Redeem(ctx context.Context, ticket string, u Usage) error {
	if err := u.validate(); err != nil {
		return err
	}
	charges, note, refusal := g.node.Redeem(ctx, ticket)
	if charges == nil {
		return refusal
	}
	var p pricing
	size, err := binary.Decode(note, binary.LittleEndian, &p)
	lines := strings.Split(string(note[size:]), "\n")
	if err != nil || len(lines) != len(charges) {
		return ErrBadTicket
	}
	rules := g.rules.Load()
	for i, line := range lines {
		if rule := rules.named[strings.TrimLeft(line, markStated+markEstimated)]; rule != nil {
			g.settle(&p, rule, &charges[i], charges[i].Amount, strings.HasPrefix(line, markStated), &u)
			if rule.is(settling) && rule.counts != slots {
				g.pending.redeemed(rule, charges[i].Key, g.elapsed())
			}
		} else {
			charges[i].Settle(charges[i].Amount)
		}
	}
	return refusal
}
