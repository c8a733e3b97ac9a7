// Package redisflags is the command-line flags that say how to reach Redis.
package redisflags

import (
	"crypto/tls"
	"errors"
	"log/slog"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node/certs"
	"github.com/headgate-go/headgate/internal/redisnet"
	"github.com/headgate-go/headgate/redisstore"
)

// Flags is embedded in a kong command.
type Flags struct {
	Redis        string        `group:"Redis" env:"HEADGATE_REDIS" placeholder:"URL" help:"Redis or Valkey that nodes share: standalone, Cluster (detected) or Sentinel (?master_set=NAME); rediss:// for TLS. Without it, limits are kept in memory."`
	Namespace    string        `group:"Redis" env:"HEADGATE_NAMESPACE" default:"default" help:"Separates services that share a Redis."`
	StoreTimeout time.Duration `group:"Redis" env:"HEADGATE_STORE_TIMEOUT" placeholder:"DURATION" help:"The longest that one decision waits for Redis. By default, six times the measured round trip, from 50ms to 500ms."`
	Zone         string        `group:"Redis" env:"HEADGATE_ZONE" placeholder:"NAME" help:"This node's zone. Reads that may be stale go to a replica in it."`

	RedisZones map[string]string `group:"Redis" env:"HEADGATE_REDIS_ZONES" mapsep:"," placeholder:"PLACE=ZONE,..." help:"Zones of servers that do not report one. A place is HOST:PORT, HOST or a CIDR."`

	RedisUsername         string `group:"Redis" env:"HEADGATE_REDIS_USERNAME" placeholder:"NAME" help:"ACL user, instead of the URL's."`
	RedisPassword         string `group:"Redis" env:"HEADGATE_REDIS_PASSWORD" placeholder:"TEXT" help:"Password, instead of the URL's."`
	RedisPasswordFile     string `group:"Redis" env:"HEADGATE_REDIS_PASSWORD_FILE" placeholder:"FILE" help:"File with the password, which may change while running."`
	RedisSentinelUsername string `group:"Redis" env:"HEADGATE_REDIS_SENTINEL_USERNAME" placeholder:"NAME" help:"ACL user for the sentinels."`
	RedisSentinelPassword string `group:"Redis" env:"HEADGATE_REDIS_SENTINEL_PASSWORD" placeholder:"TEXT" help:"Password for the sentinels."`

	RedisCA         string `group:"Redis" name:"redis-ca" env:"HEADGATE_REDIS_CA" placeholder:"FILE" help:"PEM authorities to trust for Redis, instead of the system's."`
	RedisCert       string `group:"Redis" env:"HEADGATE_REDIS_CERT" placeholder:"FILE" help:"PEM client certificate, which may change while running."`
	RedisKey        string `group:"Redis" env:"HEADGATE_REDIS_KEY" placeholder:"FILE" help:"PEM key of the client certificate."`
	RedisServerName string `group:"Redis" env:"HEADGATE_REDIS_SERVER_NAME" placeholder:"NAME" help:"Name to expect in Redis's certificate, instead of its host."`
}

// Open opens the store, with the fleet's key if the node remembers one. Without
// --redis it returns nil.
func (f *Flags) Open(fleetKey [32]byte, log *slog.Logger) (*redisstore.Store, error) {
	if f.Redis == "" {
		return nil, nil
	}
	config, err := f.tlsConfig()
	if err != nil {
		return nil, err
	}
	return redisstore.Open(f.Redis, redisstore.Options{
		Namespace: f.Namespace, Timeout: f.StoreTimeout, Logger: log, FleetKey: fleetKey,
		Zone: f.Zone, Zones: f.RedisZones, TLS: config,
		Username: f.RedisUsername, Password: f.RedisPassword, PasswordFile: f.RedisPasswordFile,
		SentinelUsername: f.RedisSentinelUsername, SentinelPassword: f.RedisSentinelPassword,
	})
}

// Deployment returns the servers that Open would use, without joining the fleet.
func (f *Flags) Deployment() (*redisnet.Deployment, error) {
	config, err := f.tlsConfig()
	if err != nil {
		return nil, err
	}
	return redisnet.New(f.Redis, redisnet.Options{
		Zones: f.RedisZones, TLS: config,
		Username: f.RedisUsername, Password: f.RedisPassword, PasswordFile: f.RedisPasswordFile,
		SentinelUsername: f.RedisSentinelUsername, SentinelPassword: f.RedisSentinelPassword,
	})
}

// tlsConfig returns nil if no flag asks for TLS, which leaves it to the URL.
func (f *Flags) tlsConfig() (*tls.Config, error) {
	if f.RedisCA+f.RedisCert+f.RedisKey+f.RedisServerName == "" {
		return nil, nil
	}
	if (f.RedisCert == "") != (f.RedisKey == "") {
		return nil, errors.New("--redis-cert and --redis-key go together")
	}
	config, err := certs.Client("--redis-ca", f.RedisCA, "--redis-cert and --redis-key", f.RedisCert, f.RedisKey)
	if err != nil {
		return nil, err
	}
	config.ServerName = f.RedisServerName
	return config, nil
}
