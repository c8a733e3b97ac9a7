package engine

import (
	"bytes"
	"errors"

	"github.com/headgate-go/headgate/internal/bucket"
)

// ticketParams is params as a ticket stores them. Its layout can never change.
type ticketParams struct {
	Identity     uint64
	Algorithm    bucket.Algorithm
	Months       uint8
	N            float64
	Period       int64
	Capacity     float64
	Origin       int64
	Slots        int64
	ExpectedKeys int64
	Tolerance    float64
}

func ticketParamsOf(p *params) ticketParams {
	r := &p.Rule
	return ticketParams{p.Identity, r.Algorithm, r.Months, r.N, r.Period, r.Capacity, r.Origin, p.Slots, p.ExpectedKeys, p.Tolerance}
}

func (t *ticketParams) params() params {
	rule := bucket.Rule{Algorithm: t.Algorithm, Months: t.Months, N: t.N, Period: t.Period, Capacity: t.Capacity, Origin: t.Origin}
	return params{Identity: t.Identity, Rule: rule, Slots: t.Slots, ExpectedKeys: t.ExpectedKeys, Tolerance: t.Tolerance}
}

// A charge's calendar is a line: keptMark if it keeps its usage, and its time zone if it has one.
const keptMark = "*"

func appendCalendars(body []byte, charges []Charge) []byte {
	for i := range charges {
		rule := charges[i].Limiter.rule
		if rule.KeepUsage {
			body = append(body, keptMark...)
		}
		if rule.Zone != nil {
			body = append(body, rule.Zone.Location().String()...)
		}
		body = append(body, '\n')
	}
	return body
}

// readParams returns the params of a ticket's charges. rest follows the charges in
// the ticket, and holds their calendars, if any, and then the note.
func readParams(charges []ticketCharge, version uint8, rest []byte) (all []params, note []byte, err error) {
	for i := range charges {
		p := charges[i].Params.params()
		if version&withCalendars != 0 {
			if rest, err = readCalendar(&p.Rule, rest); err != nil {
				return nil, nil, err
			}
		}
		all = append(all, p)
	}
	return all, rest, nil
}

func readCalendar(rule *bucket.Rule, lines []byte) (rest []byte, err error) {
	zone, rest, found := bytes.Cut(lines, []byte("\n"))
	if !found {
		return nil, errors.New("a calendar is missing")
	}
	zone, rule.KeepUsage = bytes.CutPrefix(zone, []byte(keptMark))
	if len(zone) > 0 {
		rule.Zone, err = bucket.LoadZone(string(zone))
	}
	return rest, err
}
