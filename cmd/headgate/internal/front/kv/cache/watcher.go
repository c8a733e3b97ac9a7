package cache

import (
	"errors"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/backend"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/resp"
)

const (
	// refusalMemory is how long a user that may not track is not tried again.
	refusalMemory = 10 * time.Second
	// watcherIdle closes a watcher that no fill has used. Its replies expired long before.
	watcherIdle = time.Minute
)

// startTracking changes nothing when it is repeated.
var startTracking = resp.Encode("CLIENT", "TRACKING", "ON")

type watcherID struct {
	user backend.Identity
	addr string
}

// watcher is a connection on which a server reports writes to the keys that were asked about on it.
type watcher struct {
	cache *Cache
	id    watcherID
	conn  *backend.Conn
	// tracking is the reply to CLIENT TRACKING.
	tracking *backend.Pending
	// idle and usedAt are guarded by the cache's watchersMu.
	idle   *time.Timer
	usedAt time.Time
}

// track has the store report writes to keys, and returns the least time that
// any of them has left. It reports false if the user may not do that.
func (c *Cache) track(store *backend.Store, layout *backend.Layout, user backend.Identity, keys []string) (ttl time.Duration, ok bool) {
	user.Protocol = 3
	var answers []*backend.Pending
	for _, key := range keys {
		w := c.watcher(store, watcherID{user, layout.Shards[layout.ShardOf(key)].Primary})
		if w == nil {
			return 0, false
		}
		if reply := w.tracking.Wait(); reply.Failed() {
			c.noteRefusal(user, reply)
			w.conn.Close()
			return 0, false
		}
		answers = append(answers, w.conn.Start(backend.Exchange{Request: resp.Encode("PTTL", key)}))
	}
	ttl = MaxTTL
	for _, answer := range answers {
		reply := answer.Wait()
		if reply.Failed() {
			if reply.Value.HasCode("NOPERM") && reply.Value.Contains("'pttl'") {
				c.noteRefusal(user, reply)
			}
			return 0, false
		}
		if left := reply.Value.Int(); left >= 0 && left <= ttl.Milliseconds() {
			ttl = time.Duration(max(left-1, 0)) * time.Millisecond // the store's clock counts whole milliseconds
		}
	}
	return ttl, true
}

// watcher returns nil if the user has lately been refused.
func (c *Cache) watcher(store *backend.Store, id watcherID) *watcher {
	c.watchersMu.Lock()
	defer c.watchersMu.Unlock()
	if time.Since(c.refusedSince) > refusalMemory {
		c.refused = map[string]bool{}
		c.refusedSince = time.Now()
	}
	if c.refused[id.user.User] {
		return nil
	}
	w := c.watchers[id]
	if w == nil || w.conn.Closed() {
		login := store.Login(id.user)
		defer login.Release()
		w = &watcher{cache: c, id: id}
		w.conn = login.Borrow(id.addr, w)
		w.tracking = w.conn.Start(backend.Exchange{Request: startTracking})
		w.idle = time.AfterFunc(watcherIdle, w.conn.Close)
		c.watchers[id] = w
	}
	w.idle.Reset(watcherIdle)
	w.usedAt = time.Now()
	return w
}

// CatchUp waits for the reports of all writes that the store has answered so far.
func (c *Cache) CatchUp() {
	var replies []*backend.Pending
	c.watchersMu.Lock()
	for _, w := range c.watchers {
		if time.Since(w.usedAt) < MaxTTL { // otherwise its replies have expired
			replies = append(replies, w.conn.Start(backend.Exchange{Request: startTracking}))
		}
	}
	c.watchersMu.Unlock()
	for _, reply := range replies {
		if reply.Wait().Err != nil {
			c.Empty()
		}
	}
}

func (c *Cache) noteRefusal(user backend.Identity, reply backend.Reply) {
	if refusal, ok := errors.AsType[*backend.Refusal](reply.Err); ok {
		reply.Value = refusal.Reply
	}
	if !reply.Value.IsError() || reply.Value.HasCode("BUSY") || reply.Value.HasCode("LOADING") {
		return
	}
	c.watchersMu.Lock()
	defer c.watchersMu.Unlock()
	c.refused[user.User] = true
	if !c.warned {
		c.warned = true
		c.log.Warn("the key-value store refuses to track keys, and hot keys are not cached without that; "+
			"give --kv-upstream a user with +client|tracking +pttl +select ~*", "user", user.User, "error", reply.Value.Text())
	}
}

// Push takes the store's report of written keys. One that names none follows a flush.
func (w *watcher) Push(message resp.Value) {
	if message.At(0).Text() != "invalidate" {
		return
	}
	keys := message.At(1)
	if !keys.IsArray() {
		w.cache.Empty()
	}
	for _, key := range keys.Strings() {
		w.cache.Invalidate(key)
	}
}

func (*watcher) Flush() {}

// Lost empties the cache, since reports may have been lost too.
func (w *watcher) Lost(*backend.Conn) {
	c := w.cache
	c.Empty()
	c.watchersMu.Lock()
	defer c.watchersMu.Unlock()
	if c.watchers[w.id] == w {
		delete(c.watchers, w.id)
	}
}
