package validate

import (
	"fmt"
	"strings"
	"testing"
)

func TestUpstreamsAndTheirMistakesAreExplained(t *testing.T) {
	for text, want := range map[string]string{
		"upstreams: {name: a, match: {path: /a/*}, urls: [http://x, https://y]}": "a: requests where path is /a/*.\n    Sent to http://x or https://y.",
		"upstreams: [{name: a, urls: http://x}, {name: b, urls: http://y}]":      "an earlier rule takes all its requests",
		"upstreams: {name: a}":                                          "needs urls",
		"upstreams: {name: default, urls: http://x}":                    "the name of --upstream",
		"upstreams: {name: a, urls: x:80}":                              "expected an http://",
		"upstreams: {name: a, urls: 'http://x, http://y'}":              "expected an http://",
		"upstreams: {name: a, urls: 'http://u:hunter2@x'}":              "cannot have a user",
		"upstreams: {name: a, urls: [http://x, http://X:80]}":           "listed twice",
		"upstreams: {name: a, urls: [http://x/1, http://y]}":            "the same path",
		"upstreams: {name: a, urls: http://x:99999}":                    "from 1 to 65535",
		"upstreams: {name: a, urls: http://x, host: a b}":               "host is a name",
		"client_ip_header: X-Real-IP":                                   "only from trusted_proxies",
		"trusted_proxies: 10.0.0.1\nclient_ip_header: header.x-real-ip": "bare name",
		"trusted_proxies: 10.0.0.1\nclient_ip_header: x-real-ip":        "address in X-Real-Ip",
	} {
		stdout, stderr, err := run(t, Command{}, text)
		if got := fmt.Sprint(stdout, stderr, err); !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("%s: want %q in:\n%s", text, want, got)
		}
	}
}
