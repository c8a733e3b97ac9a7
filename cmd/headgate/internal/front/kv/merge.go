package kv

import (
	"math/rand/v2"
	"slices"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/backend"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/resp"
)

// These make one reply of the replies of several shards, of which there is at least one.

// merged returns the first failure, or else what join makes. Its time is that of all shards.
func merged(replies []backend.Reply, join func() resp.Value) (reply backend.Reply) {
	if i := slices.IndexFunc(replies, backend.Reply.Failed); i >= 0 {
		reply = replies[i]
		reply.Unsent = !slices.ContainsFunc(replies, func(r backend.Reply) bool { return !r.Unsent })
		if isMoving(reply.Value) && len(replies) > 1 {
			reply.Value = resp.Error("INTERRUPTED a shard is moving; the command may have run on the others")
		}
	} else {
		reply.Value = join()
	}
	reply.Time = 0
	for _, each := range replies {
		reply.Time += each.Time
	}
	return reply
}

func firstReply(replies []backend.Reply) backend.Reply {
	return merged(replies, func() resp.Value { return replies[0].Value })
}

func anySuccess(replies []backend.Reply) backend.Reply {
	return replies[max(slices.IndexFunc(replies, func(r backend.Reply) bool { return !r.Failed() }), 0)]
}

func sumReplies(replies []backend.Reply) backend.Reply {
	return merged(replies, func() resp.Value {
		var sum int64
		for _, reply := range replies {
			sum += reply.Value.Int()
		}
		return resp.Int(sum)
	})
}

// leastReply returns the least number, or of arrays the least at each position.
func leastReply(replies []backend.Reply) backend.Reply {
	return merged(replies, func() resp.Value {
		least := replies[0].Value
		for _, reply := range replies[1:] {
			least = lesser(least, reply.Value)
		}
		return least
	})
}

func lesser(a, b resp.Value) resp.Value {
	if !a.IsArray() {
		return resp.Int(min(a.Int(), b.Int()))
	}
	elements, others := a.Elements(), b.Elements()
	for i := range min(len(elements), len(others)) {
		elements[i] = lesser(elements[i], others[i])
	}
	return resp.Array(elements...)
}

func joinArrays(replies []backend.Reply) backend.Reply {
	return merged(replies, func() resp.Value {
		var elements []resp.Value
		for _, reply := range replies {
			elements = append(elements, reply.Value.Elements()...)
		}
		return resp.Array(elements...)
	})
}

// joinReplies passes on each reply, as the confirmations of several channels are.
func joinReplies(replies []backend.Reply) backend.Reply {
	return merged(replies, func() (all resp.Value) {
		for _, reply := range replies {
			all = append(all, reply.Value...)
		}
		return all
	})
}

// anyKey returns the key of some shard that has one.
func anyKey(replies []backend.Reply) backend.Reply {
	return merged(replies, func() resp.Value {
		for _, i := range rand.Perm(len(replies)) {
			if replies[i].Value.Rows() > 0 {
				return replies[i].Value
			}
		}
		return replies[0].Value
	})
}
