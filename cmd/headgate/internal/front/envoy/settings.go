package envoy

import (
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// settings are the original's environment variables, as far as they are supported.
type settings struct {
	http, grpc, debug endpoint
	grpcSocket        string
	grpcTLS           struct {
		on                             bool
		cert, key, clientCA, clientSAN string
	}
	maxConnectionAge, maxConnectionAgeGrace time.Duration
	prometheus                              struct {
		on                  bool
		addr, path, mapping string
	}
	tracing tracingSettings

	directory                           directory
	xds                                 xdsSettings
	mergeDomains                        bool
	startWithoutRules, healthyWithRules bool

	answerSettings
	redis redisSettings

	logLevel  slog.Level
	logFormat string
}

// answerSettings is the settings that shape answers.
type answerSettings struct {
	shadow, quota, stopCountingWhenOver, metadata bool
	nearRatio                                     float64
	responseHeaders, requestHeaders               headerNames
}

type headerNames struct {
	on                      bool
	limit, remaining, reset string
}

type endpoint struct {
	host string
	port uint
}

func (e endpoint) String() string {
	return net.JoinHostPort(e.host, strconv.FormatUint(uint64(e.port), 10))
}

// environment is variables by name. An empty one counts as absent.
type environment map[string]string

func newEnvironment(pairs []string) environment {
	env := environment{}
	for _, pair := range pairs {
		if name, value, _ := strings.Cut(pair, "="); value != "" {
			env[name] = value
		}
	}
	return env
}

func (env environment) usesXDS() bool { return strings.EqualFold(env["CONFIG_TYPE"], "GRPC_XDS_SOTW") }

// readSettings returns every mistake in env at once. The variables are not
// flags of the command line, which would read them for every other command too.
func readSettings(env environment) (*settings, error) {
	var s settings
	var root, subdirectory, appDirectory string
	v := flag.NewFlagSet("", flag.ContinueOnError)
	address := func(e *endpoint, prefix string, port uint) {
		v.StringVar(&e.host, prefix+"HOST", "0.0.0.0", "")
		v.UintVar(&e.port, prefix+"PORT", port, "a port number")
	}
	text := func(p *string, name, byDefault string) { v.StringVar(p, name, byDefault, "") }
	boolean := func(p *bool, name string) { v.BoolVar(p, name, false, "true or false") }

	address(&s.http, "", 8080)
	address(&s.grpc, "GRPC_", 8081)
	address(&s.debug, "DEBUG_", 6070)
	text(&s.grpcSocket, "GRPC_UDS", "")
	boolean(&s.grpcTLS.on, "GRPC_SERVER_USE_TLS")
	text(&s.grpcTLS.cert, "GRPC_SERVER_TLS_CERT", "")
	text(&s.grpcTLS.key, "GRPC_SERVER_TLS_KEY", "")
	text(&s.grpcTLS.clientCA, "GRPC_CLIENT_TLS_CACERT", "")
	text(&s.grpcTLS.clientSAN, "GRPC_CLIENT_TLS_SAN", "")
	v.DurationVar(&s.maxConnectionAge, "GRPC_MAX_CONNECTION_AGE", 24*time.Hour, "a duration such as 30m")
	v.DurationVar(&s.maxConnectionAgeGrace, "GRPC_MAX_CONNECTION_AGE_GRACE", time.Hour, "a duration such as 30s")
	boolean(&s.prometheus.on, "USE_PROMETHEUS")
	text(&s.prometheus.addr, "PROMETHEUS_ADDR", ":9090")
	text(&s.prometheus.path, "PROMETHEUS_PATH", "/metrics")
	text(&s.prometheus.mapping, "PROMETHEUS_MAPPER_YAML", "")
	s.tracing.stated = env["TRACING_ENABLED"] != ""
	boolean(&s.tracing.on, "TRACING_ENABLED")
	text(&s.tracing.service, "TRACING_SERVICE_NAME", "RateLimit")
	text(&s.tracing.namespace, "TRACING_SERVICE_NAMESPACE", "")
	text(&s.tracing.instance, "TRACING_SERVICE_INSTANCE_ID", "")
	text(&s.tracing.protocol, "TRACING_EXPORTER_PROTOCOL", "")
	v.Float64Var(&s.tracing.samplingRate, "TRACING_SAMPLING_RATE", 1, "a number from 0 to 1")

	text(&root, "RUNTIME_ROOT", "/srv/runtime_data/current")
	text(&subdirectory, "RUNTIME_SUBDIRECTORY", "")
	text(&appDirectory, "RUNTIME_APPDIRECTORY", "config")
	boolean(&s.directory.ignoreDotFiles, "RUNTIME_IGNOREDOTFILES")
	boolean(&s.mergeDomains, "MERGE_DOMAIN_CONFIG")
	boolean(&s.startWithoutRules, "FORCE_START_WITHOUT_INITIAL_CONFIG")
	boolean(&s.healthyWithRules, "HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED")

	s.xds.on = env.usesXDS()
	text(&s.xds.server, "CONFIG_GRPC_XDS_SERVER_URL", "localhost:18000")
	text(&s.xds.nodeID, "CONFIG_GRPC_XDS_NODE_ID", "default")
	s.xds.setNodeMetadata(env["CONFIG_GRPC_XDS_NODE_METADATA"])
	boolean(&s.xds.tls, "CONFIG_GRPC_XDS_SERVER_USE_TLS")
	text(&s.xds.cert, "CONFIG_GRPC_XDS_CLIENT_TLS_CERT", "")
	text(&s.xds.key, "CONFIG_GRPC_XDS_CLIENT_TLS_KEY", "")
	text(&s.xds.ca, "CONFIG_GRPC_XDS_SERVER_TLS_CACERT", "")
	text(&s.xds.serverName, "CONFIG_GRPC_XDS_SERVER_TLS_SAN", "")
	v.IntVar(&s.xds.maxMessageBytes, "XDS_CLIENT_MAX_MSG_SIZE_IN_BYTES", 0, "a number of bytes")
	v.DurationVar(&s.xds.maxConnectWait, "CONFIG_GRPC_XDS_SERVER_CONNECT_RETRY_INTERVAL", 3*time.Second, "a duration such as 3s")
	v.DurationVar(&s.xds.firstBackoff, "XDS_CLIENT_BACKOFF_INITIAL_INTERVAL", 250*time.Millisecond, "a duration such as 1s")
	v.DurationVar(&s.xds.maxBackoff, "XDS_CLIENT_BACKOFF_MAX_INTERVAL", time.Minute, "a duration such as 1m")
	v.BoolVar(&s.xds.jitter, "XDS_CLIENT_BACKOFF_JITTER", true, "true or false")
	v.Float64Var(&s.xds.jitterFraction, "XDS_CLIENT_BACKOFF_RANDOM_FACTOR", 0.5, "a number from 0 to 1")

	boolean(&s.shadow, "SHADOW_MODE")
	boolean(&s.quota, "QUOTA_MODE")
	boolean(&s.stopCountingWhenOver, "STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT")
	boolean(&s.metadata, "RESPONSE_DYNAMIC_METADATA")
	v.Float64Var(&s.nearRatio, "NEAR_LIMIT_RATIO", 0.8, "a number such as 0.8")
	boolean(&s.responseHeaders.on, "LIMIT_RESPONSE_HEADERS_ENABLED")
	boolean(&s.requestHeaders.on, "LIMIT_REQUEST_HEADERS_ENABLED")
	for prefix, h := range map[string]*headerNames{"LIMIT_": &s.responseHeaders, "LIMIT_REQUEST_": &s.requestHeaders} {
		text(&h.limit, prefix+"LIMIT_HEADER", "RateLimit-Limit")
		text(&h.remaining, prefix+"REMAINING_HEADER", "RateLimit-Remaining")
		text(&h.reset, prefix+"RESET_HEADER", "RateLimit-Reset")
	}

	text(&s.redis.backend, "BACKEND_TYPE", "redis")
	text(&s.redis.topology, "REDIS_TYPE", "single")
	text(&s.redis.addresses, "REDIS_URL", "")
	text(&s.redis.auth, "REDIS_AUTH", "")
	text(&s.redis.sentinelAuth, "REDIS_SENTINEL_AUTH", "")
	boolean(&s.redis.tls, "REDIS_TLS")
	text(&s.redis.clientCert, "REDIS_TLS_CLIENT_CERT", "")
	text(&s.redis.clientKey, "REDIS_TLS_CLIENT_KEY", "")
	text(&s.redis.ca, "REDIS_TLS_CACERT", "")
	boolean(&s.redis.skipVerify, "REDIS_TLS_SKIP_HOSTNAME_VERIFICATION")
	text(&s.redis.prefix, "CACHE_KEY_PREFIX", "")

	s.logLevel = slog.LevelWarn
	v.Func("LOG_LEVEL", "debug, info, warn or error", s.setLogLevel)
	text(&s.logFormat, "LOG_FORMAT", "text")

	errs := []error{s.xds.setHeaders(env["CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS"])}
	v.VisitAll(func(f *flag.Flag) {
		if value, ok := env[f.Name]; ok && f.Value.Set(value) != nil {
			errs = append(errs, fmt.Errorf("%s=%q: expected %s", f.Name, value, f.Usage))
		}
	})
	for _, r := range refused {
		if value, ok := env[r.name]; ok && !slices.Contains(r.allowed, strings.ToLower(value)) {
			errs = append(errs, fmt.Errorf("%s=%q is not supported: %s", r.name, value, r.why))
		}
	}
	s.directory.path = filepath.Join(root, subdirectory, appDirectory)
	return &s, errors.Join(errs...)
}

func (s *settings) setLogLevel(name string) error {
	switch strings.ToLower(name) {
	case "trace":
		name = "debug"
	case "warning":
		name = "warn"
	case "fatal", "panic":
		name = "error"
	}
	return s.logLevel.UnmarshalText([]byte(name))
}

// refused lists the settings that would change answers, each with the only
// values that do not, and what to do instead.
var refused = []struct {
	name    string
	allowed []string
	why     string
}{
	{"CONFIG_TYPE", []string{"file", "grpc_xds_sotw"}, "rules come from FILE or GRPC_XDS_SOTW"},
	{"BACKEND_TYPE", []string{"redis", "memory"}, "counters cannot be kept in Memcached; set redis, or memory for a single node"},
	{"USE_CALENDAR_MONTH_RATE_LIMIT", off, "a month here is 30 days; a policy for `headgate serve` has calendar months"},
	{"USE_CALENDAR_YEAR_RATE_LIMIT", off, "a year here is 365 days; a policy for `headgate serve` has calendar years"},
	{"WEEK_RATE_LIMIT_RESET_DAY", []string{"thursday"}, "a week here starts on Thursday"},
	{"REDIS_AWS_IAM_AUTH", off, "Redis takes a user and password, in REDIS_AUTH"},
}

// off is the spellings of a switch that is off.
var off = []string{"false", "f", "0"}

// ignored lists, by the start of their names, the settings that change no decision.
var ignored = []struct {
	prefixes []string
	why      string
}{
	{
		[]string{"USE_STATSD", "USE_DOG_STATSD", "STATSD_", "STATS_FLUSH_INTERVAL", "EXTRA_TAGS", "DISABLE_STATS"},
		"nothing is sent to StatsD; set USE_PROMETHEUS=true, or read /stats",
	},
	{[]string{"PROMETHEUS_RESPONSE_TIME_AS_MILLISECONDS"}, "times are in seconds"},
	{[]string{"SANITIZE_DESCRIPTOR_METRIC_DOTS"}, "a dot in a value, unless in an IPv4 address, divides a metric's name"},
	{[]string{"GRPC_SERVER_TLS_CA_CERT"}, "envoyproxy/ratelimit does not read it either; GRPC_CLIENT_TLS_CACERT makes clients show a certificate"},
	{[]string{"LIMIT_PER_UNIT_HEADERS_ENABLED"}, "there is one set of headers, from LIMIT_RESPONSE_HEADERS_ENABLED"},
	{[]string{"REDIS_PERSECOND"}, "limits of a second are kept in REDIS_URL with the others"},
	{[]string{"REDIS_POOL_", "REDIS_PIPELINE_", "REDIS_CLUSTER_PIPELINE_"}, "calls to Redis are always pipelined"},
	{[]string{"REDIS_TIMEOUT", "REDIS_IO_TIMEOUT"}, "a call waits for HEADGATE_STORE_TIMEOUT, and is then decided locally"},
	{[]string{"REDIS_HEALTH_CHECK_", "REDIS_STARTUP_"}, "a node without Redis stays healthy and enforces its share of each limit"},
	{[]string{"LOCAL_CACHE_SIZE_IN_BYTES"}, "denials are always remembered; HEADGATE_MAX_KEYS bounds the memory"},
	{[]string{"EXPIRATION_JITTER_MAX_SECONDS"}, "counters expire with their window"},
}

// warnOfIgnored names variables and never their values, which may be passwords.
func (env environment) warnOfIgnored(log *slog.Logger) {
	isOff := func(name string) bool { return slices.Contains(off, strings.ToLower(env[name])) }
	all := slices.Sorted(maps.Keys(env))
	warn := func(among []string, why string, prefixes ...string) {
		names := slices.DeleteFunc(slices.Clone(among), func(name string) bool {
			return !slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(name, p) })
		})
		if len(names) > 0 {
			log.Warn("ignoring "+strings.Join(names, ", "), "because", why)
		}
	}
	notOff := slices.DeleteFunc(slices.Clone(all), isOff)
	for _, group := range ignored {
		warn(notOff, group.why, group.prefixes...)
	}
	if env.usesXDS() {
		warn(all, "the rules come from xDS", "RUNTIME_")
	} else {
		warn(notOff, "the rules come from files, unless CONFIG_TYPE=GRPC_XDS_SOTW", "CONFIG_GRPC_XDS_", "XDS_CLIENT_")
	}
	if env["TRACING_ENABLED"] == "" {
		warn(all, "TRACING_ENABLED is not set", "TRACING_SERVICE_", "TRACING_SAMPLING_RATE")
	}
	if env["USE_STATSD"] == "" && env["USE_PROMETHEUS"] == "" {
		log.Warn("nothing is sent to StatsD, which envoyproxy/ratelimit does by default; set USE_PROMETHEUS=true, or USE_STATSD=false")
	}
}
