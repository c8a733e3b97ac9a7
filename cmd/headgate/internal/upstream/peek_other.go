//go:build !unix

package upstream

// Without a read that never waits, an idle connection cannot be checked, and
// http.Transport carries every request.
const canCheckIdle = false

func peek(uintptr, []byte) socketState { return silent }
