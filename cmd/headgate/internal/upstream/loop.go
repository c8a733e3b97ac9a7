package upstream

import (
	"crypto/rand"
	"slices"
	"strings"
)

// LoopHeader is CDN-Loop (RFC 8586) as net/http spells it. Via would do the same
// job, but turns off gzip in an nginx upstream.
const LoopHeader = "Cdn-Loop"

// Loop recognises a request that this process has forwarded before. Its id is
// the process's own, so that one Headgate may stand behind another.
type Loop struct{ id string }

func newLoop() Loop {
	const idLength = 16 // 80 random bits
	return Loop{"headgate-" + strings.ToLower(rand.Text()[:idLength])}
}

// ID returns the entry to add to the LoopHeader of each forwarded request.
func (l Loop) ID() string { return l.id }

// Seen reports whether the lines of a request's LoopHeader have the id.
func (l Loop) Seen(lines []string) bool {
	return slices.ContainsFunc(lines, func(line string) bool { return strings.Contains(line, l.id) })
}
