//go:build chaos

package extproc

import "testing"

func TestAHundredThousandStreamsThatEndAtAnyPointLeakNothing(t *testing.T) {
	endStreamsAtEveryPoint(t, 100_000)
}
