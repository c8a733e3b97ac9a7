package replay

// recentUsage is what one key has used in the last period. It is exact but for
// small neighbouring amounts, which are joined and dated by the later. That bounds
// its size, and overstates the usage by at most one such entry.
type recentUsage struct {
	entries []usedAt
	total   float64
}

type usedAt struct {
	at     int64
	amount float64
}

// add records an amount, and returns the total of the period that ends now. It
// joins amounts that together are no more than grain.
func (r *recentUsage) add(now, period int64, amount, grain float64) float64 {
	r.totalAt(now, period)
	r.total += amount
	if last := len(r.entries) - 1; last >= 0 && (r.entries[last].at == now || r.entries[last].amount+amount <= grain) {
		r.entries[last] = usedAt{now, r.entries[last].amount + amount}
	} else {
		r.entries = append(r.entries, usedAt{now, amount})
	}
	return r.total
}

func (r *recentUsage) totalAt(now, period int64) float64 {
	for len(r.entries) > 0 && r.entries[0].at <= now-period {
		r.total -= r.entries[0].amount
		r.entries = r.entries[1:]
	}
	if len(r.entries) == 0 {
		r.total = 0 // and no rounding error is left
	}
	return r.total
}
