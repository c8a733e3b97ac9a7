//go:build clients

package kvclients

import (
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/headgate-go/headgate/internal/testkit/logtest"
	"github.com/headgate-go/headgate/internal/testkit/nodetest"
)

func redisCLI(t *testing.T, v *visit, args ...string) *exec.Cmd {
	host, port := v.hostAndPort()
	flags := []string{"-h", host, "-p", port, "--no-auth-warning", fmt.Sprint("-", v.protocol)}
	if v.cluster {
		flags = append(flags, "-c")
	}
	return exec.CommandContext(t.Context(), "redis-cli", slices.Concat(flags, []string{"--user", v.user, "--pass", userPassword}, args)...)
}

func runRedisCLI(t *testing.T, v *visit) {
	run := func(input string, args ...string) string {
		t.Helper()
		command := redisCLI(t, v, args...)
		command.Stdin = strings.NewReader(strings.ReplaceAll(input, "@", v.key("")))
		return output(t, command)
	}
	prints := func(got, want string) {
		t.Helper()
		if !strings.Contains(strings.Join(strings.Fields(got), " "), want) {
			t.Fatalf("redis-cli did not print %q:\n%s", want, got)
		}
	}
	// Of two passwords, the later counts.
	refused, _ := redisCLI(t, v, "--pass", "wrong", "PING").CombinedOutput() // Its status depends on the version.
	prints(string(refused), "WRONGPASS")
	prints(run("ACL WHOAMI\nGET someone-elses"), v.user+" NOPERM")
	prints(run("AUTH "+defaultPassword+"\nACL WHOAMI"), "OK default")
	prints(run("WATCH @n\nMULTI\nINCR @n\nINCR @n\nEXEC"), "OK OK QUEUED QUEUED 1 2")
	prints(run(`EVAL "return redis.call('INCR', KEYS[1])" 1 @n`), "3")
	prints(run("BLPOP @jobs 0.02\nRPUSH @jobs job\nBLPOP @jobs 1"), "1 "+v.key("jobs")+" job")
	library := fmt.Sprintf("#!lua name=%s\nredis.register_function('%[1]s', function(k) return redis.call('GET', k[1]) end)", v.user)
	prints(run(library, "-x", "FUNCTION", "LOAD"), v.user)
	prints(run("FCALL "+v.user+" 1 @n\nOBJECT ENCODING @n\nWAIT 0 0"), "3 int 0")

	keys, pattern := v.spreadKeys()
	prints(run("SET "+strings.Join(keys, " 1\r\nSET ")+" 1\r\n", "--pipe"), fmt.Sprint("errors: 0, replies: ", scanned))
	found := strings.Fields(run("", "--scan", "--pattern", pattern))
	slices.Sort(found)
	expect[[]string](t, fmt.Sprint(slices.Sorted(slices.Values(keys))))(slices.Compact(found), nil)

	follow := func(args ...string) *logtest.Buffer {
		var printed logtest.Buffer
		command := redisCLI(t, v, args...)
		command.Stdout = &printed
		check(t, command.Start())
		t.Cleanup(func() { _ = command.Wait() }) // The test's context has killed it.
		nodetest.Eventually(t, args[0]+" is answered", func() bool { return printed.String() != "" })
		return &printed
	}
	news := follow("SUBSCRIBE", v.key("news"))
	commands := follow("MONITOR")
	run("PUBLISH @news hello\nDEL @watched-by-monitor")
	nodetest.Eventually(t, "the message and the command are shown", func() bool {
		return strings.Contains(news.String(), "hello") && strings.Contains(commands.String(), v.key("watched-by-monitor"))
	})

	prints(run("", "-r", strconv.Itoa(attempts), "INCR", v.key("limited")), fmt.Sprint(allowed, " THROTTLED by limit tight"))
}

// runRedisBenchmark has no cluster mode, for which the program wants several nodes.
func runRedisBenchmark(t *testing.T, v *visit) {
	host, port := v.hostAndPort()
	benchmark := func(args ...string) *exec.Cmd {
		return exec.CommandContext(t.Context(), "redis-benchmark", append([]string{"-h", host, "-p", port, "--csv"}, args...)...)
	}
	// The whole default suite. The program fails at the first error that it is sent.
	for _, depth := range []string{"1", "16"} {
		report := output(t, benchmark("-a", defaultPassword, "-n", "64", "-c", "4", "-r", "20", "-P", depth))
		if !strings.Contains(report, `"MSET (10 keys)"`) || strings.Contains(report, "WARNING") {
			t.Fatalf("redis-benchmark printed:\n%s", report)
		}
	}
	report, err := benchmark("--user", v.user, "-a", userPassword, "-n", strconv.Itoa(attempts), "-c", "1", "INCR", v.key("limited")).CombinedOutput()
	if err == nil || !strings.Contains(string(report), "THROTTLED by limit tight") {
		t.Errorf("redis-benchmark ended with %v:\n%s", err, report)
	}
}
