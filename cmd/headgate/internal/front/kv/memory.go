package kv

import "sync/atomic"

// allowance is what a buffer may hold without being counted, so that ordinary
// traffic never touches the shared counter.
const allowance = 64 << 10

// memory bounds the buffers of all clients together.
type memory struct {
	limit int64
	used  atomic.Int64
}

// account is one buffer's part of the memory. Its owner serialises its use.
type account struct {
	memory  *memory
	counted int
}

// resize records the buffer's size. It reports false if the buffer has grown
// beyond what all may hold, and its owner must then give it up.
func (a *account) resize(size int) bool {
	growth := max(size-allowance, 0) - a.counted
	if growth == 0 {
		return true
	}
	a.counted += growth
	return a.memory.used.Add(int64(growth)) <= a.memory.limit || growth < 0
}
