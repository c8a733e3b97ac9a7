package server

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/certs"
	"github.com/headgate-go/headgate/internal/redisnet"
	"github.com/headgate-go/headgate/policy"
)

// KVFlags describe the key-value gateway.
type KVFlags struct {
	Upstream       string        `name:"kv-upstream" env:"HEADGATE_KV_UPSTREAM" placeholder:"URL" help:"The Redis or Valkey to protect, written as for --redis. Turns the gateway on. Its credentials only serve to learn about the store; clients log in themselves."`
	Listen         string        `name:"kv-listen" default:"127.0.0.1:6380" env:"HEADGATE_KV_LISTEN" help:"Address of the gateway."`
	Advertise      string        `name:"kv-advertise" env:"HEADGATE_KV_ADVERTISE" placeholder:"HOST:PORT" help:"The address that cluster clients are given. By default, the one that each has reached."`
	Timeout        time.Duration `name:"kv-timeout" default:"60s" env:"HEADGATE_KV_TIMEOUT" help:"How long the store may be silent while it owes a reply, blocking commands aside."`
	MaxClients     int           `name:"kv-max-clients" default:"10000" env:"HEADGATE_KV_MAX_CLIENTS" help:"The most clients at once."`
	MaxClientBytes byteSize      `name:"kv-max-client-bytes" default:"256MiB" env:"HEADGATE_KV_MAX_CLIENT_BYTES" help:"The largest command or transaction, and the most replies that may wait for one client."`
	MaxTotalBytes  byteSize      `name:"kv-max-total-bytes" default:"1GiB" env:"HEADGATE_KV_MAX_TOTAL_BYTES" help:"The same for all clients together."`
	PasswordFile   string        `name:"kv-password-file" env:"HEADGATE_KV_PASSWORD_FILE" placeholder:"FILE" help:"File with the password for --kv-upstream, which may change while running."`
	CA             string        `name:"kv-ca" env:"HEADGATE_KV_CA" placeholder:"FILE" help:"PEM authorities to trust for the store, instead of the system's."`
	Cert           string        `name:"kv-cert" env:"HEADGATE_KV_CERT" placeholder:"FILE" help:"PEM client certificate for the store, which may change while running."`
	Key            string        `name:"kv-key" env:"HEADGATE_KV_KEY" placeholder:"FILE" help:"PEM key of the client certificate."`
	ServerName     string        `name:"kv-server-name" env:"HEADGATE_KV_SERVER_NAME" placeholder:"NAME" help:"Name to expect in the store's certificate, instead of its host."`
}

func (f *KVFlags) check() error {
	_, _, badAdvertise := net.SplitHostPort(f.Advertise)
	switch {
	case isOff(f.Listen):
		return errors.New("--kv-upstream needs the gateway, but --kv-listen is off")
	case f.Advertise != "" && badAdvertise != nil:
		return fmt.Errorf("--kv-advertise: expected HOST:PORT, not %q", f.Advertise)
	case f.Timeout <= 0:
		return errors.New("--kv-timeout must be more than zero")
	case f.MaxClients < 1:
		return errors.New("--kv-max-clients must be at least 1")
	case f.MaxClientBytes < 1<<20:
		return errors.New("--kv-max-client-bytes must be at least 1MiB")
	case f.MaxTotalBytes < f.MaxClientBytes:
		return errors.New("--kv-max-total-bytes must be at least --kv-max-client-bytes")
	case (f.Cert == "") != (f.Key == ""):
		return errors.New("--kv-cert and --kv-key go together")
	}
	return nil
}

// tlsConfig returns nil if no flag asks for TLS, which leaves it to the URL.
func (f *KVFlags) tlsConfig() (*tls.Config, error) {
	if f.CA+f.Cert+f.ServerName == "" {
		return nil, nil
	}
	config, err := certs.Client("--kv-ca", f.CA, "--kv-cert and --kv-key", f.Cert, f.Key)
	if err != nil {
		return nil, err
	}
	config.ServerName = f.ServerName
	return config, nil
}

// openKV sets s.kv and returns its listener, if there is a store to protect.
func (s *Server) openKV() (*listener, error) {
	f := &s.config.KV
	if f.Upstream == "" {
		return nil, nil
	}
	if err := f.check(); err != nil {
		return nil, err
	}
	config, err := f.tlsConfig()
	if err != nil {
		return nil, err
	}
	upstream, err := redisnet.New(f.Upstream, redisnet.Options{TLS: config, PasswordFile: f.PasswordFile})
	if err != nil {
		return nil, fmt.Errorf("--kv-upstream: %w", err)
	}
	if upstream.DB() != 0 {
		return nil, errors.New("--kv-upstream: remove the database's number; each client selects its own")
	}
	l, err := s.bind("kv", "--kv-listen", f.Listen)
	if err != nil {
		return nil, err
	}
	s.kv = kv.New(kv.Config{
		Gate: s.gate, Upstream: upstream, TLS: l.tls, Advertise: f.Advertise, OwnShedder: s.upstreams != nil, Logger: s.log,
		Timeout: f.Timeout, ClientTimeout: s.config.ClientTimeout,
		MaxClients: f.MaxClients, MaxBytes: int(f.MaxClientBytes), MaxMemory: int(f.MaxTotalBytes),
	})
	s.node.OnClose(s.kv.Close)
	s.KVAddr = l.address
	return l, nil
}

// warnOfAbsentAttributes names what a policy reads in vain on a node that has the gateway and no proxy.
func (s *Server) warnOfAbsentAttributes(p *policy.Policy) {
	if s.config.KV.Upstream == "" || s.upstreams != nil {
		return
	}
	for _, name := range p.Reads() {
		if !slices.Contains(kv.Attributes, name) && name != "priority" && !p.Provides(name) {
			s.log.Warn("the policy reads an attribute that no command has in the key-value gateway", "attribute", name, "known", kv.Attributes)
		}
	}
}
