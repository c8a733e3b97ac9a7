// Package nodetest runs the headgate binary for the tests in e2e/.
//
// The first test that needs the binary builds it from the working tree, with the
// race detector if the test has it. NODETEST_BINARY names another build to run
// instead, such as the last release.
package nodetest

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"
)

// patience bounds every wait. It is long because a busy machine is not a fault.
const patience = 30 * time.Second

// Command returns `headgate args...`, not yet started. It sees neither the
// developer's own HEADGATE_ variables nor their state directory.
func Command(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(binary(t), args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "HEADGATE_") })
	cmd.Env = append(cmd.Env, "GORACE=atexit_sleep_ms=0", "XDG_STATE_HOME="+t.TempDir())
	if os.Getenv("NODETEST_NO_FAST_PATH") != "" {
		cmd.Env = append(cmd.Env, "HEADGATE_NO_FAST_PATH=true")
	}
	return cmd
}

// Eventually polls until ok holds, and fails the test if it never does.
func Eventually(t testing.TB, what string, ok func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !ok(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
