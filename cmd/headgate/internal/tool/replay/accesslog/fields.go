package accesslog

import (
	"maps"
	"slices"
	"strings"
	"time"
)

// A column holds one fact about a request, whichever field gave it.
// The columns of wanted attributes follow these.
type column int

const (
	colTime column = iota
	colPeer
	colForwarded
	colRequestLine
	colMethod
	colTarget
	colQuery
	colHost
	colCookies
	colStatus
	colSent
	colReceived
	colSeconds
	colMillis
	colDuration // in a unit that depends on who wrote the log
	colEnvoy    // any field that only Envoy writes
	colTraefik  // and one that only Traefik does
	colLogger
	// These are in Headgate's own log.
	colHeadgate
	colDecision
	colRules
	colDelay
	colBackend
	colPreflight
	colUnsettled
	fixedColumns
)

// usualNames lists the folded field names that fill each column, best first. A
// dot steps into a JSON object.
var usualNames = [fixedColumns]string{
	colTime: "start_time startutc msec ts timestamp @timestamp time time_iso8601 time_local datetime",
	colPeer: "request.client_ip request.remote_ip request.remote_addr remote_addr downstream_remote_address " +
		"downstream_remote_address_without_port downstream_direct_remote_address client_ip remote_ip remote_address client_addr clientaddr ip",
	colForwarded:   "request.headers.x_forwarded_for http_x_forwarded_for x_forwarded_for x_forward_for forwarded_for xff request_x_forwarded_for clienthost",
	colRequestLine: "request request_line",
	colMethod:      "request.method request_method method http_method requestmethod",
	colTarget:      "request.uri request_uri x_envoy_original_path x_envoy_origin_path path uri request_path requestpath url",
	colQuery:       "args query_string request_query query",
	colHost:        "request.host host http_host authority :authority vhost server_name requesthost",
	colCookies:     "request.headers.cookie http_cookie cookie request_cookie",
	colStatus:      "status response_code status_code response_status downstreamstatus",
	colSent:        "body_bytes_sent size bytes_sent response_size bytes downstreamcontentsize",
	colReceived:    "bytes_read bytes_received content_length requestcontentsize",
	colSeconds:     "request_time rt upstream_response_time",
	colMillis:      "duration_ms latency_ms",
	colDuration:    "duration",
	colEnvoy:       "start_time response_code response_flags",
	colTraefik:     "startutc startlocal clientaddr downstreamstatus requestpath",
	colLogger:      "logger",
	colHeadgate:    "headgate",
	colDecision:    "decision",
	colRules:       "rules",
	colDelay:       "waits_ms.delay",
	colBackend:     "backend_ms",
	colPreflight:   "preflight",
	colUnsettled:   "unsettled",
}

// Config says what to read from each line.
type Config struct {
	// Attributes are the canonical names whose values Request.Sent holds.
	Attributes []string
	// Amounts are those of the Attributes that must be numbers.
	Amounts []string
	// Fields maps an attribute, or a field's usual name, to the field that has
	// it in these logs.
	Fields map[string]string
	// Zone is the zone of times that state none.
	Zone *time.Location
	// Client picks the client's address, given the peer's and X-Forwarded-For.
	Client func(peer, forwardedFor string) string
}

// A binding sends a field to a column. Of two fields, the lower rank wins. Those
// of Config.Fields have negative ranks, which number their bits in a FieldSet.
type binding struct {
	column column
	rank   int
}

// bindings maps folded field names to columns. The names of the objects on the
// way to a field are there too, with their dot and no binding.
type bindings map[string][]binding

func bind(c Config) bindings {
	b := bindings{}
	for s, names := range usualNames {
		b.add(column(s), strings.Fields(names))
	}
	for i, attribute := range c.Attributes {
		b.add(fixedColumns+column(i), namesOf(attribute))
	}
	usual := maps.Clone(b)
	for i, name := range c.fieldNames() {
		for _, to := range usual[folded(name)] {
			b.put(folded(c.Fields[name]), binding{to.column, -1 - i%64})
		}
	}
	return b
}

func (b bindings) add(s column, names []string) {
	for rank, name := range names {
		b.put(name, binding{s, rank})
	}
}

func (b bindings) put(name string, to binding) {
	b[name] = append(b[name], to)
	for i := range len(name) {
		if object := name[:i+1]; name[i] == '.' && b[object] == nil {
			b[object] = []binding{}
		}
	}
}

// namesOf lists the fields that hold an attribute outright, best first.
func namesOf(attribute string) []string {
	whole := folded(attribute)
	kind, name, _ := strings.Cut(whole, ".")
	switch {
	case whole == "ip", whole == "method", whole == "host", whole == "path":
		return nil
	case whole == "user":
		return []string{whole, "remote_user", "user_id", "clientusername"}
	case whole == "rows":
		return []string{whole, "upstream_http_headgate_rows"}
	case whole == "header.referer":
		return []string{whole, "request.headers.referer", "http_referer", "http_referrer", "referer", "referrer", "request_referer"}
	case kind == "header":
		return []string{whole, "request.headers." + name, "http_" + name, "headers." + name, "request_" + name, name, strings.TrimPrefix(name, "x_")}
	case kind == "query":
		return []string{whole, "arg_" + name}
	case kind == "cookie":
		return []string{whole, "cookie_" + name}
	}
	return []string{whole}
}

// A FieldSet is some of a Config's Fields.
type FieldSet uint64

func (c Config) fieldNames() []string { return slices.Sorted(maps.Keys(c.Fields)) }

// Missing returns the keys of c.Fields that are not in found.
func (c Config) Missing(found FieldSet) (names []string) {
	for i, name := range c.fieldNames() {
		if found&(1<<(i%64)) == 0 {
			names = append(names, name)
		}
	}
	return names
}

// Knows reports whether name can be a key of c.Fields.
func (c Config) Knows(name string) bool {
	c.Fields = nil
	return len(bind(c)[folded(name)]) > 0
}

func folded(name string) string { return string(appendFolded(nil, name)) }

// appendFolded makes X-Api-Key and x_api_key one name.
func appendFolded[T string | []byte](to []byte, name T) []byte {
	for i := range len(name) {
		c := name[i]
		switch {
		case c == '-':
			c = '_'
		case 'A' <= c && c <= 'Z':
			c += 'a' - 'A'
		}
		to = append(to, c)
	}
	return to
}
