//go:build clients

package httpclients

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
)

func freeAddress(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return listener.Addr().String()
}

func awaitListener(t *testing.T, address string) {
	t.Helper()
	nodetest.Eventually(t, "the balancer listens", func() bool {
		conn, err := net.Dial("tcp", address)
		if err == nil {
			conn.Close()
		}
		return err == nil
	})
}

// expectClient has curl come from another loopback address than the balancer's.
func expectClient(t *testing.T, s stack, want string) {
	t.Helper()
	if got := s.run(t, "curl", "-sS", "--interface", "127.0.0.2", s.url+"/client"); got != want {
		t.Errorf("the upstream got X-Forwarded-For: %s, want %s", got, want)
	}
}

const nginxConfig = `
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
	access_log off;
	client_body_temp_path body;
	proxy_temp_path proxy;
	fastcgi_temp_path fastcgi;
	scgi_temp_path scgi;
	uwsgi_temp_path uwsgi;
	map $http_upgrade $connection_header { default upgrade; "" ""; }
	upstream headgate { server %s; keepalive 8; }
	server {
		listen %s;
		client_max_body_size 0;
		location / {
			proxy_pass %s://headgate;
			proxy_http_version 1.1;
			proxy_buffering off;
			proxy_set_header Upgrade $http_upgrade;
			proxy_set_header Connection $connection_header;
			proxy_set_header X-Forwarded-For $remote_addr;
		}
		# With nginx's defaults: HTTP/1.0, buffered, and a connection for each request.
		location /download/chunked/ { proxy_pass %[3]s://headgate; }
	}
}`

func TestNginxInFrontOfTheProxy(t *testing.T) {
	withAndWithoutTLS(t, nil, func(t *testing.T, s stack) {
		scheme, node, _ := strings.Cut(s.url, "://")
		address := freeAddress(t)
		s.background(t, "nginx", "-e", "stderr", "-p", t.TempDir(), "-c", writeFile(t, "nginx.conf", fmt.Appendf(nil, nginxConfig, node, address, scheme)))
		awaitListener(t, address)
		s.url = "http://" + address
		expectClient(t, s, "127.0.0.2, 127.0.0.1")
		runNode(t, s)
		runPython(t, s)
	})
}

const haproxyConfig = `
defaults
	mode tcp
	timeout connect 10s
	timeout client 1m
	timeout server 1m
	timeout check 10s
listen front
	bind %s
	option httpchk GET /say/healthy
	server headgate %s %s check inter 5s
`

func TestHAProxySendsTheProxyHeader(t *testing.T) {
	for _, option := range []string{"send-proxy", "send-proxy-v2 proxy-v2-options crc32c"} {
		t.Run(strings.Fields(option)[0], func(t *testing.T) {
			withAndWithoutTLS(t, []string{"--proxy-protocol"}, func(t *testing.T, s stack) {
				scheme, node, _ := strings.Cut(s.url, "://")
				address, options := freeAddress(t), option
				if scheme == "https" {
					options += " check-ssl verify none check-send-proxy"
				}
				s.background(t, "haproxy", "-db", "-f", writeFile(t, "haproxy.cfg", fmt.Appendf(nil, haproxyConfig, address, node, options)))
				awaitListener(t, address)
				nodetest.Eventually(t, "a health check reaches the upstream", func() bool {
					return s.node.Metrics()[`headgate_upstream_responses_total{class="2xx",upstream="default"}`] > 0
				})
				s.url = scheme + "://" + address
				expectClient(t, s, "127.0.0.2")
				runPython(t, s)
			})
		})
	}
}
