package bench

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// startNginx runs one worker, which is the process that is measured.
func startNginx(b *testing.B, address, http string) server {
	config := tempFile(b, "nginx.conf", `
daemon off; master_process off; pid nginx.pid; error_log stderr;
events { worker_connections 8192; }
http {
  access_log off; keepalive_requests 100000000;
  client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
  `+http+`
}`)
	return start(b, address, exec.Command("nginx", "-e", "stderr", "-p", filepath.Dir(config), "-c", config))
}

// startBackend returns the address of a server that answers with 512 bytes, which anyone may cache.
func startBackend(b *testing.B) string {
	address := freeAddress(b)
	startNginx(b, address, fmt.Sprintf(`server { listen %s backlog=4096; default_type application/json; add_header Cache-Control public; return 200 %s; }`,
		address, strings.Repeat("1", 512)))
	return address
}

// rateLimitHeaders are as long as Headgate's under everyLayer, but constant.
const rateLimitHeaders = `
  add_header RateLimit '"per-address";r=999999999;t=1, "per-key";r=999999999;t=1, "budget";r=999999998;t=1' always;
  add_header RateLimit-Policy '"per-address";q=1000000000;w=1, "per-key";q=1000000000;w=1, "budget";q=1000000000;w=1;qu="request_units"' always;
`

// nginxProxy is the nearest that nginx comes to everyLayer: three zones in its own
// memory, and the same headers both ways.
type nginxProxy struct{ keyUsedUp, caches bool }

func (n nginxProxy) opener(b *testing.B, backend string) opener {
	const generous = "burst=1000000 nodelay"
	keyRate, keyBurst, cache := "1000000r/s", generous, ""
	if n.keyUsedUp {
		keyRate, keyBurst = "1r/m", ""
	}
	if n.caches {
		cache = "proxy_cache answers; proxy_cache_valid 3s; proxy_cache_lock on; open_file_cache max=100;"
	}
	return func(address string) server {
		return startNginx(b, address, fmt.Sprintf(`
  limit_req_zone $binary_remote_addr zone=addresses:10m rate=1000000r/s;
  limit_req_zone $http_x_api_key zone=keys:10m rate=%[3]s;
  limit_req_zone $http_x_api_key zone=budgets:10m rate=1000000r/s;
  limit_req_status 429; limit_req_log_level info;
  proxy_cache_path cache keys_zone=answers:1m;
  upstream backend { server %[2]s; keepalive 256; keepalive_requests 100000000; }
  server {
    listen %[1]s backlog=4096;
    location / {
      limit_req zone=addresses %[5]s; limit_req zone=keys %[4]s; limit_req zone=budgets %[5]s;
      proxy_pass http://backend; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_set_header Host $http_host;
      proxy_set_header X-Forwarded-For $remote_addr; proxy_set_header X-Forwarded-Host $http_host; proxy_set_header X-Forwarded-Proto $scheme;
      %[6]s %[7]s
    }
  }`, address, backend, keyRate, keyBurst, generous, cache, rateLimitHeaders))
	}
}
