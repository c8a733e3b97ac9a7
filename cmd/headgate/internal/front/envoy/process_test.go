package envoy

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	rlspb "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node/rlsgrpc"
	"github.com/headgate-go/headgate/internal/testkit/certtest"
	"github.com/headgate-go/headgate/internal/testkit/nodetest"
)

func dial(t *testing.T, target string, config *tls.Config) *grpc.ClientConn {
	t.Helper()
	creds := insecure.NewCredentials()
	if config != nil {
		creds = credentials.NewTLS(config)
	}
	conn, err := grpc.NewClient(target, grpc.WithTransportCredentials(creds))
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

func (f *fixture) awaitLoads(good, bad uint64) {
	f.t.Helper()
	nodetest.Eventually(f.t, "the files are read again", func() bool {
		return f.service.stats.loads.Load() == good && f.service.stats.loadErrors.Load() == bad
	})
}

func TestReloadKeepsCountsAndTheLastGoodRules(t *testing.T) {
	t.Parallel()
	f := start(t, senders, nil)
	f.play(`sender=a x3 => OVER_LIMIT: over 0 of 2`)

	f.write("rules.yaml", strings.Replace(senders, "2}", "5}", 1))
	f.awaitLoads(2, 0)
	f.play(`sender=a => OK: 1 of 5`)

	f.write("more/README", "domain: [")
	f.awaitLoads(2, 1)
	f.play(`sender=a => OK: 0 of 5`)
	nodetest.Eventually(t, "the error is logged", func() bool { return strings.Contains(f.out.String(), "README:2:1") })

	f.write("more/README", "domain: other")
	must(t, os.Remove(filepath.Join(f.dir, "rules.yaml")))
	nodetest.Eventually(t, "the rules are gone", func() bool { return summary(f.ask("sender=a +0")) == "OK: none" })
}

func TestSwappedLinksAreLoadedOnce(t *testing.T) {
	t.Parallel()
	f, s := prepare(t, "", nil)
	swap := func(link, target string) {
		must(t, os.Symlink(target, link+"_new"))
		must(t, os.Rename(link+"_new", link))
	}
	// A ConfigMap, under a root that is itself a link.
	f.write("..v1/rules.yaml", senders)
	f.write("..v2/rules.yaml", strings.Replace(senders, "2}", "5}", 1))
	swap(filepath.Join(f.dir, "..data"), "..v1")
	swap(filepath.Join(f.dir, "rules.yaml"), "..data/rules.yaml")
	s.directory.path = filepath.Join(t.TempDir(), "current")
	swap(s.directory.path, f.dir)
	must(t, f.start(patient, s))
	f.play(`sender=a => OK: 1 of 2`)

	swap(filepath.Join(f.dir, "..data"), "..v2")
	f.awaitLoads(2, 0)
	f.play(`sender=a => OK: 3 of 5`)

	swap(s.directory.path, filepath.Join(f.dir, "..v1"))
	f.awaitLoads(3, 0)
	f.play(`sender=a => OVER_LIMIT: over 0 of 2`)
}

func TestDotFilesAreRulesUnlessIgnored(t *testing.T) {
	t.Parallel()
	f, s := prepare(t, senders, nil)
	f.write(".rules.yaml.swp", "\x00")
	contains(t, fmt.Sprint(f.start(patient, s)), ".rules.yaml.swp:1:1: ")
	s.directory.ignoreDotFiles = true
	must(t, f.start(patient, s))
}

func TestHealthFollowsRulesAndDraining(t *testing.T) {
	t.Parallel()
	f, s := prepare(t, "domain: [", environment{"FORCE_START_WITHOUT_INITIAL_CONFIG": "true", "HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED": "true"})
	must(t, f.start(patient, s))
	client := healthpb.NewHealthClient(dial(t, f.addresses["GRPC_PORT"], nil))
	await := func(want string) {
		t.Helper()
		nodetest.Eventually(t, "health is "+want, func() bool {
			status, text := f.fetch("PORT", "/healthcheck", "")
			answer, err := client.Check(t.Context(), &healthpb.HealthCheckRequest{Service: "ratelimit"})
			must(t, err)
			return fmt.Sprintf("%d %q %v", status, text, answer.Status) == want
		})
	}
	await(`500 "" NOT_SERVING`)
	_, text := f.fetch("PORT", "/json", `{"domain": "mail", "descriptors": [{}]}`)
	contains(t, text, "no rate limit configuration")
	f.write("rules.yaml", senders)
	await(`200 "OK" SERVING`)
	f.node.Drain()
	await(`500 "" NOT_SERVING`)
	f.play(`sender=a => OK: 1 of 2`)
}

func TestGRPCOnAUnixSocketThatACrashLeftBehind(t *testing.T) {
	// Socket paths are short, and a test's temporary directory may not be.
	t.Chdir(t.TempDir())
	stale, err := net.ListenUnix("unix", &net.UnixAddr{Name: "rls.sock"})
	must(t, err)
	stale.SetUnlinkOnClose(false)
	stale.Close()
	f := start(t, senders, environment{"GRPC_UDS": "rls.sock"})
	response, err := rlspb.NewRateLimitServiceClient(dial(t, "unix:rls.sock", nil)).ShouldRateLimit(t.Context(), request("sender=a"))
	must(t, err)
	contains(t, summary(response), "OK: 1 of 2")
	f.play(`sender=a => OK: 0 of 2`)

	second, s := prepare(t, senders, environment{"GRPC_UDS": "rls.sock"})
	contains(t, fmt.Sprint(second.start(patient, s)), "GRPC_UDS", "in use")
}

func TestCallsBeyondMaxRequestsAreRefusedUntilOneEnds(t *testing.T) {
	t.Parallel()
	f, s := prepare(t, senders, nil)
	command := patient
	command.MaxRequests = 2
	must(t, f.start(command, s))
	conn := dial(t, f.addresses["GRPC_PORT"], nil)
	client := rlspb.NewRateLimitServiceClient(conn)

	// A call is in flight from its header on, so these hold their places by sending no message.
	hold := func() context.CancelFunc {
		ctx, cancel := context.WithCancel(t.Context())
		_, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true}, rlspb.RateLimitService_ShouldRateLimit_FullMethodName)
		must(t, err)
		return cancel
	}
	defer hold()()
	release := hold()
	_, err := client.ShouldRateLimit(t.Context(), request("sender=a"))
	contains(t, fmt.Sprint(err), "code = Unavailable", "too many calls in flight")

	release()
	var response *rlsgrpc.Response
	nodetest.Eventually(t, "a call is decided again", func() bool {
		response, err = client.ShouldRateLimit(t.Context(), request("sender=a"))
		return err == nil
	})
	contains(t, summary(response), "OK: 1 of 2") // The refused calls were not counted.
}

func TestGRPCClientsNeedTheNamedCertificate(t *testing.T) {
	t.Parallel()
	ca := certtest.NewAuthority(t)
	own := ca.Issue(t, "limits")
	f := start(t, senders, environment{
		"GRPC_SERVER_USE_TLS": "true", "GRPC_SERVER_TLS_CERT": own.CertFile, "GRPC_SERVER_TLS_KEY": own.KeyFile,
		"GRPC_CLIENT_TLS_CACERT": ca.CertFile, "GRPC_CLIENT_TLS_SAN": "gateway",
	})
	for name, config := range map[string]*tls.Config{
		"gateway": ca.Client(ca.Issue(t, "gateway")), "other name": ca.Client(ca.Issue(t, "other")),
		"other authority": ca.Client(certtest.NewAuthority(t).Issue(t, "gateway")), "no certificate": ca.Client(), "plain text": nil,
	} {
		_, err := rlspb.NewRateLimitServiceClient(dial(t, f.addresses["GRPC_PORT"], config)).ShouldRateLimit(t.Context(), request("sender=a"))
		if (err == nil) != (name == "gateway") {
			t.Errorf("%s: error %v", name, err)
		}
	}
}

func TestDefaultsAreTheOriginals(t *testing.T) {
	s, err := readSettings(newEnvironment([]string{"PORT=", "CONFIG_TYPE=FILE", "LOG_LEVEL=WARNING"}))
	must(t, err)
	got := fmt.Sprint(s.http, s.grpc, s.debug, " ", s.prometheus.addr, s.prometheus.path, " ", s.directory.path)
	if want := "0.0.0.0:8080 0.0.0.0:8081 0.0.0.0:6070 :9090/metrics /srv/runtime_data/current/config"; got != want {
		t.Errorf("defaults %s, want %s", got, want)
	}
}

func TestSettingsThatWouldChangeDecisionsStopStartUp(t *testing.T) {
	_, err := readSettings(environment{
		"CONFIG_TYPE": "GRPC_XDS_DELTA", "BACKEND_TYPE": "memcache", "USE_CALENDAR_MONTH_RATE_LIMIT": "true",
		"SHADOW_MODE": "sometimes", "GRPC_PORT": "tcp://10.0.0.1:8081",
	})
	contains(t, fmt.Sprint(err), `CONFIG_TYPE="GRPC_XDS_DELTA" is not supported`, "Memcached", "a month here is 30 days",
		`SHADOW_MODE="sometimes": expected true or false`, "GRPC_PORT=", "a port number")
}

func TestCheckFindsWhatWouldStopStartUp(t *testing.T) {
	for want, env := range map[string]environment{
		"REDIS_TYPE=":          {"BACKEND_TYPE": "redis", "REDIS_URL": "127.0.0.1:1", "REDIS_TYPE": "bogus"},
		"REDIS_TLS_CACERT":     {"BACKEND_TYPE": "redis", "REDIS_URL": "127.0.0.1:1", "REDIS_TLS": "true", "REDIS_TLS_CACERT": "missing.pem"},
		"GRPC_SERVER_TLS_CERT": {"GRPC_SERVER_USE_TLS": "true"},
	} {
		_, s := prepare(t, "domain: d", env)
		contains(t, fmt.Sprint(s.check(io.Discard, slog.New(slog.DiscardHandler))), want)
	}
}

func TestOtherUnsupportedSettingsAreWarnedOf(t *testing.T) {
	env := environment{"USE_STATSD": "true", "REDIS_PERSECOND": "true", "REDIS_PERSECOND_AUTH": "hunter2", "TRACING_ENABLED": "False"}
	_, err := readSettings(env)
	must(t, err)
	var log strings.Builder
	env.warnOfIgnored(slog.New(slog.NewTextHandler(&log, nil)))
	contains(t, log.String(), "ignoring USE_STATSD", "ignoring REDIS_PERSECOND, REDIS_PERSECOND_AUTH")
	if strings.Contains(log.String(), "hunter2") || strings.Contains(log.String(), "TRACING") {
		t.Errorf("the log has a password, or a setting that is off:\n%s", &log)
	}
}
