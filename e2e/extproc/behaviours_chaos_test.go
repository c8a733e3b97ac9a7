//go:build chaos

package extproc

import "testing"

func TestOtherEnvoysBehaveAlikeInEverything(t *testing.T) {
	t.Parallel()
	behaviours.run(t, otherEnvoys)
}
