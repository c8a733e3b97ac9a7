package engine

import (
	"context"
	"hash/maphash"
	"sync"

	"github.com/headgate-go/headgate/internal/bucket"
	"github.com/headgate-go/headgate/internal/store"
)

// Limiter is a limit's numbers on a node. limit.Limiter documents its methods, the
// accuracy that it gives up, and when not to use it.
type Limiter struct {
	// What a decision in memory reads comes first, so that it touches few cache lines.
	node *Node
	rule *bucket.Rule // in params
	// quota names the count that it uses in each bucket, since overrides count apart.
	quota store.Quota
	// immediate marks a rate limit above zero that has no MaxDelay.
	immediate bool
	// simpleBucket marks an immediate token bucket without CountDenied: the fast path.
	simpleBucket bool
	// private marks a limiter made by New without a store, whose fingerprints
	// nothing else ever sees.
	private  bool
	ownsNode bool
	params   params

	// paramsHash is a hash of params. A lease or a denial is good only for the
	// params under which it was given.
	paramsHash uint64
	// overdraft is what a token bucket refills within MaxDelay.
	overdraft float64
	// reportDelay is how long admissions may gather, if the limit is eventual.
	reportDelay int64
	// previous is a token bucket's rate before its numbers last changed.
	previous bucket.Previous
	config   Config
	// queues has the callers of Wait, and sleepers the requests that wait for a window.
	queues, sleepers queues
}

// New returns a limiter on a node of its own. One that has a Store must be closed.
func New(c Config, o Options) (*Limiter, error) {
	n, err := NewNode(o)
	if err != nil {
		return nil, err
	}
	l, err := n.Limiter(c)
	if err != nil {
		n.Close()
		return nil, err
	}
	l.ownsNode, l.private = true, o.Store == nil
	return l, nil
}

// limiter returns as much of a limiter as it takes to settle charges.
func (n *Node) limiter(t params, quota store.Quota) *Limiter {
	l := &Limiter{node: n, params: t, paramsHash: maphash.Comparable(paramsSeed, t), quota: quota}
	l.rule = &l.params.Rule
	l.reportDelay = reportDelayOf(&t)
	return l
}

// Close closes the node of a limiter made by New.
func (l *Limiter) Close() {
	if l.ownsNode {
		l.node.Close()
	}
}

// Allow takes one unit from key's bucket.
func (l *Limiter) Allow(ctx context.Context, key string) Decision { return l.AllowN(ctx, key, 1) }

// AllowN takes amount units from key's bucket, or none.
func (l *Limiter) AllowN(ctx context.Context, key string, amount float64) (d Decision) {
	k := l.key(key)
	if l.takeLocally(&d, k, amount, l.node.clock.now()) {
		return d
	}
	return l.takeAndSettle(ctx, k, amount)
}

// takeLocally decides from memory, a lease, a cached denial or the node's view, if it can.
func (l *Limiter) takeLocally(d *Decision, k Key, amount float64, now int64) (decided bool) {
	if !l.immediate || !validAmount(amount) {
		return false
	}
	f := l.node.fleet
	if f == nil {
		if !l.takeTokensFromMemory(d, k, amount, now) {
			l.changeInMemory(d, k, l.need(amount), now)
		}
		return true
	}
	if l.isEventual() {
		e := f.lock(nil, l, l.id(k))
		_, decided = f.decideOnViewLocked(d, e, l, l.need(amount), now)
		e.mu.Unlock()
	} else if e := f.find(l.id(k)); e != nil {
		_, decided = f.spend(d, e, l, l.need(amount), now)
	}
	return decided
}

func (l *Limiter) takeAndSettle(ctx context.Context, k Key, amount float64) Decision {
	c := [1]Charge{{Limiter: l, Key: k, Amount: amount}}
	if l.node.Take(ctx, c[:]) {
		c[0].Settle(amount)
	}
	return c[0].Decision
}

// Acquire takes one of key's slots until release is called.
func (l *Limiter) Acquire(ctx context.Context, key string) (release func(), d Decision) {
	k := l.key(key)
	c := []Charge{{Limiter: l, Key: k, Amount: 1}}
	if !l.node.Take(ctx, c) {
		return func() {}, c[0].Decision
	}
	return sync.OnceFunc(func() {
		c[0].Settle(1)
		if q := l.queues.find(k); q != nil {
			signal(q.freed)
		}
	}), c[0].Decision
}

// Peek says what Allow would answer, and takes nothing.
func (l *Limiter) Peek(ctx context.Context, key string) Decision {
	return l.Bucket(l.key(key)).Peek(ctx)
}

// Reset refills key's bucket. Other nodes may remember a denial for a second more.
func (l *Limiter) Reset(ctx context.Context, key string) error {
	return l.Bucket(l.key(key)).Reset(ctx)
}

// SharesCount reports whether what a key uses under l is counted under other too.
func (l *Limiter) SharesCount(other *Limiter) bool { return l.id(Key{}) == other.id(Key{}) }
