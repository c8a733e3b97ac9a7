package accesslog

import (
	"cmp"
	"errors"
	"maps"
	"strings"
	"testing"
	"time"
)

var testAttributes = []string{
	"ip", "method", "host", "path", "user", "tenant", "query.page", "cookie.sid",
	"header.user-agent", "header.referer", "header.x-api-key", "header.x-forwarded-for", "header.authorization",
}

func testParser(fields map[string]string) *Parser {
	return NewParser(Config{
		Attributes: testAttributes,
		Fields:     fields,
		Zone:       time.FixedZone("", 2*3600),
		Client:     func(peer, forwardedFor string) string { return cmp.Or(peer, forwardedFor) },
	})
}

var noon = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

type values = map[string]string

var samples = []struct {
	name, line string
	fields     map[string]string
	after      time.Duration // noon
	status     int
	bytes      int64
	duration   time.Duration
	values     values
}{
	{
		name:   "common",
		line:   `192.0.2.1 - ann lee [01/Mar/2026:05:00:00 -0700] "GET /a%20b?page=2&x=%zz HTTP/1.0" 304 -`,
		status: 304, duration: -1,
		values: values{"ip": "192.0.2.1", "user": "ann lee", "method": "GET", "path": "/a b", "query.page": "2"},
	},
	{
		name:   "combined with nginx's escapes",
		line:   `2001:db8::1 - - [01/Mar/2026:12:00:00 +0000] "POST /caf\xC3\xA9 HTTP/2.0" 201 17 "https://a.example/" "say \x22hi\x22"`,
		status: 201, bytes: 17, duration: -1,
		values: values{"ip": "2001:db8::1", "method": "POST", "path": "/café", "header.referer": "https://a.example/", "header.user-agent": `say "hi"`},
	},
	{
		name:   "combined with Apache's escapes and virtual host",
		line:   `shop.example:443 192.0.2.1 - - [01/Mar/2026:12:00:00 +0000] "GET /\" x HTTP/1.1" 404 9 "-" "a \"b\" c\\"`,
		status: 404, bytes: 9, duration: -1,
		values: values{"ip": "192.0.2.1", "host": "shop.example:443", "method": "GET", "path": `/" x`, "header.user-agent": `a "b" c\`},
	},
	{
		name:   "nginx's main format with named fields",
		line:   `10.0.0.1 - - [01/Mar/2026:12:00:00 +0000] "GET / HTTP/1.1" 200 5 "-" "-" "198.51.100.7, 10.0.0.9" rt=0.250 X-Api-Key="k 1" tenant=acme`,
		status: 200, bytes: 5, duration: 250 * time.Millisecond,
		values: values{
			"ip": "10.0.0.1", "method": "GET", "path": "/", "tenant": "acme",
			"header.x-forwarded-for": "198.51.100.7, 10.0.0.9", "header.x-api-key": "k 1",
		},
	},
	{
		name:   "ingress-nginx",
		line:   `192.0.2.1 - - [01/Mar/2026:12:00:00 +0000] "GET http://b.example/x HTTP/1.1" 200 5 "-" "-" 412 0.031 [web-80] [] 10.1.2.3:80 5 0.030 200 7f3a`,
		status: 200, bytes: 5, duration: 31 * time.Millisecond,
		values: values{"ip": "192.0.2.1", "method": "GET", "host": "b.example", "path": "/x"},
	},
	{
		name:   "a TLS greeting on a plain port",
		line:   `192.0.2.1 - - [01/Mar/2026:12:00:00 +0000] "\x16\x03\x01" 400 157 "-" "-"`,
		status: 400, bytes: 157, duration: -1,
		values: values{"ip": "192.0.2.1"},
	},
	{
		name:  "Envoy's text",
		line:  `[2026-03-01T12:00:00.310Z] "PUT /v1/x HTTP/2" 204 - 154 6 226 100 "198.51.100.7" "a"b" "cc21" "api.example" "10.0.2.1:80"`,
		after: 310 * time.Millisecond, status: 204, bytes: 160, duration: 226 * time.Millisecond,
		values: values{
			"ip": "198.51.100.7", "method": "PUT", "path": "/v1/x", "host": "api.example",
			"header.user-agent": `a"b`, "header.x-forwarded-for": "198.51.100.7",
		},
	},
	{
		name: "Istio's text",
		line: `[2026-03-01T12:00:00.000Z] "GET /s HTTP/1.1" 418 - via_upstream - "-" 0 135 4 3 "-" "curl" "84" "web:8000" "10.4.1.2:80" ` +
			`inbound|8000|| 127.0.0.1:41854 10.4.1.2:80 10.4.1.9:37652 - default`,
		status: 418, bytes: 135, duration: 4 * time.Millisecond,
		values: values{"ip": "10.4.1.9:37652", "method": "GET", "path": "/s", "host": "web:8000", "header.user-agent": "curl"},
	},
	{
		name: "nginx's JSON",
		line: `{"time_local":"01/Mar/2026:12:00:00 +0000","msec":"1772366400.125","remote_addr":"192.0.2.1","remote_user":"","uri":"/rewritten",` +
			`"request":"GET /a?page=3 HTTP/1.1","status":"200","bytes_sent":"300","body_bytes_sent":"12","request_time":"1.500",` +
			`"http_x_api_key":"k\u00e9y","http_cookie":"a=1; sid=s1","tenant":42}`,
		after: 125 * time.Millisecond, status: 200, bytes: 12, duration: 1500 * time.Millisecond,
		values: values{"ip": "192.0.2.1", "method": "GET", "path": "/a", "query.page": "3", "header.x-api-key": "kéy", "cookie.sid": "s1", "tenant": "42"},
	},
	{
		name: "Caddy's JSON",
		line: `{"level":"info","ts":1772366400.5,"logger":"http.log.access.log0","request":{"remote_ip":"10.0.0.1","client_ip":"192.0.2.1",` +
			`"method":"GET","host":"a.example","uri":"/x","headers":{"X-Api-Key":["k1","k2"],"Authorization":["REDACTED"],` +
			`"X-Forwarded-For":["192.0.2.9","192.0.2.1"]}},"bytes_read":3,"user_id":"","duration":0.002,"size":10,"status":200,` +
			`"resp_headers":{"Referer":["no"]}}`,
		after: 500 * time.Millisecond, status: 200, bytes: 13, duration: 2 * time.Millisecond,
		values: values{
			"ip": "192.0.2.1", "method": "GET", "host": "a.example", "path": "/x",
			"header.x-api-key": "k1", "header.x-forwarded-for": "192.0.2.9, 192.0.2.1",
		},
	},
	{
		name: "Envoy's JSON",
		line: `{"start_time":"2026-03-01T12:00:00.001Z","method":"GET","path":"/x","response_code":503,"bytes_sent":91,"bytes_received":0,` +
			`"duration":12,"x_forwarded_for":null,"user_agent":"curl","authority":"a.example","downstream_remote_address":"192.0.2.1:5000"}`,
		after: time.Millisecond, status: 503, bytes: 91, duration: 12 * time.Millisecond,
		values: values{"ip": "192.0.2.1:5000", "method": "GET", "host": "a.example", "path": "/x", "header.user-agent": "curl"},
	},
	{
		name: "Envoy Gateway's JSON",
		line: `{":authority":"a.example","bytes_received":0,"bytes_sent":91,"downstream_remote_address":"192.0.2.1:5000","duration":12,` +
			`"method":"GET","response_code":200,"start_time":"2026-03-01T12:00:00.000Z","x-envoy-origin-path":"/x?page=2","x-forwarded-for":null}`,
		status: 200, bytes: 91, duration: 12 * time.Millisecond,
		values: values{"ip": "192.0.2.1:5000", "method": "GET", "host": "a.example", "path": "/x", "query.page": "2"},
	},
	{
		name: "Traefik's JSON",
		line: `{"ClientAddr":"192.0.2.1:41466","ClientHost":"192.0.2.1","ClientUsername":"ann","DownstreamContentSize":2,"DownstreamStatus":201,` +
			`"Duration":797185,"OriginStatus":0,"RequestAddr":"a.example:80","RequestContentSize":3,"RequestHost":"a.example","RequestMethod":"POST",` +
			`"RequestPath":"/a?page=2","StartUTC":"2026-03-01T12:00:00.65Z","level":"info","msg":"","request_Cookie":"sid=s1",` +
			`"request_User-Agent":"curl","request_X-Api-Key":"k1","request_X-Forwarded-For":"192.0.2.9","time":"2026-03-01T12:00:01Z"}`,
		after: 650 * time.Millisecond, status: 201, bytes: 5, duration: 797 * time.Microsecond,
		values: values{
			"ip": "192.0.2.1:41466", "user": "ann", "method": "POST", "host": "a.example", "path": "/a", "query.page": "2", "cookie.sid": "s1",
			"header.user-agent": "curl", "header.x-api-key": "k1", "header.x-forwarded-for": "192.0.2.9",
		},
	},
	{
		name:   "whole numbers written as floats",
		line:   `{"time":1772366400,"ip":"192.0.2.1","status":200.0,"bytes":10240.0,"bytes_read":"1e3"}`,
		status: 200, bytes: 11240, duration: -1,
		values: values{"ip": "192.0.2.1"},
	},
	{
		name:  "a cookie with bytes that net/http would drop",
		line:  `{"time":1772366400,"http_cookie":"sid=é\\x; a=1"}`,
		bytes: -1, duration: -1,
		values: values{"cookie.sid": `é\x`},
	},
	{
		name:  "a duration in an unknown unit",
		line:  `{"time":1772366400,"ip":"192.0.2.1","duration":12}`,
		bytes: -1, duration: -1,
		values: values{"ip": "192.0.2.1"},
	},
	{
		name:   "fields named by the operator",
		line:   `{"at":1772366400,"time":"slow","ip":"10.0.0.1","who":{"addr":"192.0.2.1","token":"t"},"duration":12}`,
		fields: map[string]string{"time": "at", "ip": "who.addr", "header.x-api-key": "who.token", "duration_ms": "duration"},
		bytes:  -1, duration: 12 * time.Millisecond,
		values: values{"ip": "192.0.2.1", "header.x-api-key": "t"},
	},
}

func TestReadsEachFormat(t *testing.T) {
	for _, s := range samples {
		t.Run(s.name, func(t *testing.T) {
			r, err := testParser(s.fields).Parse(s.line)
			if err != nil {
				t.Fatal(err)
			}
			if !r.Time.Equal(noon.Add(s.after)) || r.Status != s.status || r.Bytes != s.bytes || r.Duration != s.duration {
				t.Errorf("got %v, status %d, %d bytes, %v", r.Time.UTC(), r.Status, r.Bytes, r.Duration)
			}
			got := values{}
			for i, v := range firsts(r) {
				if v != "" {
					got[testAttributes[i]] = v
				}
			}
			if !maps.Equal(got, s.values) {
				t.Errorf("got  %q\nwant %q", got, s.values)
			}
		})
	}
}

func TestSkipsWhatALogCollectorPutInFront(t *testing.T) {
	for _, prefix := range []string{"web-1  | ", "Mar  2 14:00:00 10.0.0.1 nginx[7]: ", "2026-03-02T14:00:00.023Z stdout F ", "2026-03-02T14:00:00.023Z "} {
		r, err := testParser(nil).Parse(prefix + `192.0.2.1 - ann [01/Mar/2026:12:00:00 +0000] "GET / HTTP/1.1" 200 5`)
		if err != nil || firsts(r)[0] != "192.0.2.1" || firsts(r)[2] != "" || firsts(r)[4] != "ann" {
			t.Errorf("%q: got %q, %v", prefix, firsts(r), err)
		}
	}
}

func TestReadsEachSpellingOfATime(t *testing.T) {
	for _, stamp := range []string{
		`"01/Mar/2026:17:30:00 +0530"`, `"[1/mar/2026:12:00:00 +0000]"`, `"01/Mar/2026:14:00:00"`,
		`"2026-03-01T12:00:00Z"`, `"2026-03-01T13:00:00+01:00"`, `"2026-03-01T13:00:00.000+0100"`,
		`"2026-03-01T14:00:00"`, `"2026-03-01 14:00:00"`, `"2026-03-01 12:00:00 +0000"`, `"2026/03/01 14:00:00.000"`,
		`1772366400`, `"1772366400.000"`, `1.7723664e9`, `1772366400000`, `1772366400000000`, `1772366400000000000`,
	} {
		r, err := testParser(nil).Parse(`{"path":"/","time":` + stamp + `}`)
		if err != nil || !r.Time.Equal(noon) {
			t.Errorf("%s: got %v, %v", stamp, r.Time.UTC(), err)
		}
	}
}

func TestSaysWhyALineIsUnreadable(t *testing.T) {
	for line, want := range map[string]error{
		`hello`:          errFormat,
		"{}\r{}":         errBareCR,
		`[{"path":"/"}]`: errArray,
		`192.0.2.1 - - [01/Mar/2026:12:00:00 +0000] "GET /cut`:              errFormat,
		`192.0.2.1 - - [01/Mar/2026:12:00:00 +0000] "GET / HTTP/1.1" OK 1`:  errFormat,
		`192.0.2.1 - - [31/Feb/2026:12:00:00 +0000] "GET / HTTP/1.1" 200 1`: errTime,
		`[2026-03-01T12:00:00.310Z] "GET / HTTP/2" 200 - 154`:               errFormat,
		`[2026-03-01 12:00:00.310][1][info][main] starting`:                 errFormat,
		`{"path":"/","time":"01/03/2026 12:00:00"}`:                         errTime,
		`{"path":"/","time":"9999-01-01T00:00:00Z"}`:                        errTimeRange,
		`{"path":"/","time":"NaN"}`:                                         errTimeRange,
		`{"path":"/"}`:                                                      errNoTime,
		`{"path":"/","time":17`:                                             errJSON,
		`{"ts":1772366400,"msg":"serving"}`:                                 errNoRequest,
		`{"ts":1772366400,"logger":"http.log.error","request":{"uri":"/"}}`: errNoRequest,
		`{"a":` + strings.Repeat("[", 100_000):                              errJSON,
	} {
		if _, err := testParser(nil).Parse(line); !errors.Is(err, want) {
			t.Errorf("%.80s: got %v, want %v", line, err, want)
		}
	}
}

// A Parser keeps buffers between lines, and must keep nothing else.
func FuzzParse(f *testing.F) {
	for _, s := range samples {
		f.Add(s.line)
	}
	used, p := testParser(nil), testParser(nil)
	f.Fuzz(func(t *testing.T, line string) {
		if _, err := used.Parse(samples[len(line)%(len(samples)-1)].line); err != nil {
			t.Fatal(err)
		}
		again, errAgain := used.Parse(line)
		r, err := p.Parse(line)
		if !errors.Is(err, errAgain) || !r.Time.Equal(again.Time) || r.Duration != again.Duration ||
			strings.Join(firsts(r), "\n") != strings.Join(firsts(again), "\n") {
			t.Fatalf("got %+v, %v; after another line, %+v, %v", r, err, again, errAgain)
		}
		if err == nil && (r.Time.Before(firstTime) || r.Time.After(lastTime) || r.Duration > maxDuration || r.Bytes < -1) {
			t.Fatalf("out of range: %+v", r)
		}
	})
}

// firsts returns the usual value of each attribute.
func firsts(r Request) []string {
	values := make([]string, len(r.Sent))
	for i := range r.Sent {
		values[i], _ = r.Sent[i].First()
	}
	return values
}
