package headgate

import (
	"cmp"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/internal/engine"
	"github.com/headgate-go/headgate/internal/observe"
	"github.com/headgate-go/headgate/internal/relay"
	"github.com/headgate-go/headgate/internal/state"
	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
	"github.com/headgate-go/headgate/shed"
)

// Options are a gate's settings. The zero value keeps buckets in memory.
type Options struct {
	// Store, Secret, MinNodes, MaxKeys and State are as in limit.Options. A gate
	// with a Store follows the changes that operators make with `headgate ctl`.
	Store    limit.Store
	Secret   string
	MinNodes int
	MaxKeys  int
	State    *state.Dir

	// Routes says that the program sends each request to its [Pass.Upstream].
	// Otherwise a policy with upstreams gets a warning.
	Routes bool

	// Logger hears of rules that a front cannot apply, and of operators'
	// changes. The default is slog's.
	Logger *slog.Logger
	// OnDenial is called for each limit that denies a request, or would if it
	// were not in shadow mode, and for each request shed. It runs on the
	// request's goroutine, so it must be quick.
	OnDenial func(Denial)
	// Observer is the headgate binary's access log and tracer.
	Observer *observe.Observer
	// Now, if set, replaces the clock, for replaying recorded traffic in memory.
	// Nothing is then shed, and nothing sleeps.
	Now func() time.Time
}

// Gate enforces a policy. It is safe for concurrent use, and a decision that
// needs no store call allocates nothing.
type Gate struct {
	following
	observed
	relayed
	options Options
	node    *engine.Node
	rules   atomic.Pointer[rules]
	calls   sync.Pool
	started time.Time

	totals      totals
	stripe      atomic.Uint32
	bottlenecks bottlenecks
	estimates   estimates
	pending     pendingDebits
	backends    backends
	overflow    overflowLog
	warned      struct{ shedding, hotKeys atomic.Bool }

	// mu serialises changes of the rules. Requests never take it.
	mu             sync.Mutex
	controlSources controlSources
	controls       Controls // controlSources, merged
	// shedders are by group, and keep what they have learned over a reload.
	shedders map[string]*shed.Shedder
	closed   bool
}

// New returns a gate that enforces p. Close it when it is no longer needed.
func New(p *policy.Policy, o Options) (*Gate, error) {
	o.Logger = cmp.Or(o.Logger, slog.Default())
	node, err := engine.NewNode(engine.Options{Store: o.Store, Secret: o.Secret, MinNodes: o.MinNodes, MaxKeys: o.MaxKeys, State: o.State, Now: o.Now})
	if err != nil {
		return nil, err
	}
	g := &Gate{observed: observe.Hold(o.Observer), options: o, node: node, started: time.Now()}
	g.relayed = relay.Hold[Pass](relayGate{g})
	g.rules.Store(&rules{})
	if err := g.Update(p); err != nil {
		g.Close()
		return nil, err
	}
	g.follow()
	return g, nil
}

// Update replaces the policy. Each request sees the old one or the new one,
// whole. A limit that keeps its name keeps its counters, and its buckets too
// unless its algorithm, window, key, unit or expected keys changed.
func (g *Gate) Update(p *policy.Policy) error {
	if p == nil {
		return errors.New("headgate: the policy is nil")
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if err := g.installLocked(p); err != nil {
		return err
	}
	g.warnIfUnrouted(g.rules.Load())
	return nil
}

// Policy returns the policy in force.
func (g *Gate) Policy() *policy.Policy { return g.rules.Load().policy }

// Close hands back leases, sends the last settlements and ends the gate's
// goroutines. It does not close the store.
func (g *Gate) Close() {
	g.stopFollowing()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return
	}
	g.closed = true
	g.rules.Load().callers.Close(nil)
	replaceHotRules(g.rules.Load().hot, nil, nil)
	for _, s := range g.shedders {
		s.Close()
	}
	g.node.Close()
}

// elapsed reads the gate's clock.
func (g *Gate) elapsed() time.Duration {
	if g.options.Now != nil {
		return g.options.Now().Sub(g.started)
	}
	return time.Since(g.started)
}
