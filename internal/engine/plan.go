package engine

import "hash/maphash"

// WithRate returns a limiter that has c's numbers and l's count, even if its
// window has another length. It is for callers whose plan can change at any
// time: what a key has used under one plan counts under the next.
func (l *Limiter) WithRate(c Config) (*Limiter, error) {
	other, err := l.variant(c)
	if err != nil {
		return nil, err
	}
	// A shorter window would wipe the usage that is kept for an invoice.
	if l.config.KeepUsage && other.params.Identity != l.params.Identity {
		return other, nil
	}
	other.params.Identity = l.params.Identity
	other.paramsHash = maphash.Comparable(paramsSeed, other.params)
	other.quota = l.quota
	return other, nil
}
