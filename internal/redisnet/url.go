// Package redisnet reaches the servers of a Redis deployment: it reads the URL,
// opens connections, and finds out which server has which keys. The store and
// the doctor share it, so that the doctor sees what the store would see.
//
//	url.go, zones.go         a Deployment: its settings
//	conn.go, handshake.go    a Conn, and its login to a server or a proxy
//	discover.go              a Scout, which asks servers for the Layout
//	layout.go, sentinel.go   the Layout: which shard has which hash slots
//	access.go, probe.lua     the commands and keys that the store needs
//	gateway.go               plain sockets, for the key-value gateway
//
// A Conn never reconnects or resends, so that its user knows which commands may
// have run. In this package a slot is always Redis Cluster's hash slot.
//
// No error from this package holds a password.
package redisnet

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
)

// Options are the settings that a URL cannot or should not hold. Credentials
// given here replace the URL's.
type Options struct {
	TLS                                *tls.Config
	Username, Password, PasswordFile   string
	SentinelUsername, SentinelPassword string
	Zones                              map[string]string
}

// Deployment is a standalone server, a cluster or a Sentinel group.
type Deployment struct {
	// Seeds are the addresses in the URL.
	Seeds []string

	options   Options
	network   string
	db        int
	masterSet string
	zones     zones
	// filePassword is the last password that could be read from the file.
	filePassword atomic.Pointer[string]
}

// New checks the settings. It does not connect.
func New(rawURL string, o Options) (*Deployment, error) {
	d := &Deployment{options: o, network: "tcp"}
	if err := d.parse(strings.TrimSpace(rawURL)); err != nil {
		return nil, fmt.Errorf("bad Redis URL: %w", err)
	}
	if o.PasswordFile != "" {
		if o.Password != "" {
			return nil, errors.New("give Redis a password or a password file, not both")
		}
		if err := d.readPassword(); err != nil {
			return nil, err
		}
	}
	var err error
	d.zones, err = parseZones(o.Zones)
	return d, err
}

// TLS reports whether connections are encrypted.
func (d *Deployment) TLS() bool { return d.options.TLS != nil }

// errSyntax quotes nothing, because a stray character in a password can make
// any part of the URL hold the rest of it.
var errSyntax = errors.New("want redis://[USER:PASSWORD@]HOST[:PORT][/DB], with any of / ? # @ % in a password percent-encoded")

func (d *Deployment) parse(raw string) error {
	if !strings.Contains(raw, "://") {
		raw = "redis://" + raw
	}
	u, err := url.Parse(raw)
	if err != nil || strings.Contains(raw, "#") || strings.Contains(u.RawQuery, "@") {
		return errSyntax
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return errSyntax
	}
	o := &d.options
	password, _ := u.User.Password()
	o.Username = cmp.Or(o.Username, u.User.Username())
	o.Password = cmp.Or(o.Password, password)

	switch u.Scheme {
	case "unix":
		if u.Host != "" || u.Path == "" {
			return errors.New("want unix:///PATH, with three slashes")
		}
		d.network, d.Seeds = "unix", []string{u.Path}
		return d.parseQuery(query)
	case "rediss", "valkeys":
		o.TLS = cmp.Or(o.TLS, &tls.Config{})
	case "redis", "valkey":
	default:
		return errors.New("the scheme must be redis, rediss, valkey, valkeys or unix")
	}
	if strings.Contains(u.Path, "@") {
		return errSyntax
	}
	if db := strings.Trim(u.Path, "/"); db != "" {
		query.Set("db", db)
	}
	query["addr"] = append(strings.Split(u.Host, ","), query["addr"]...)
	return d.parseQuery(query)
}

func (d *Deployment) parseQuery(query url.Values) (err error) {
	o := &d.options
	for name, values := range query {
		value := values[0]
		switch name {
		case "addr":
			for _, addr := range values {
				if err := d.addSeed(addr); err != nil {
					return err
				}
			}
		case "db":
			if d.db, err = strconv.Atoi(value); err != nil || d.db < 0 {
				return errors.New("the database must be a number")
			}
		case "master_set":
			d.masterSet = value
		case "sentinel_username":
			o.SentinelUsername = cmp.Or(o.SentinelUsername, value)
		case "sentinel_password":
			o.SentinelPassword = cmp.Or(o.SentinelPassword, value)
		default:
			return fmt.Errorf("unknown parameter %q; there are addr, db, master_set, sentinel_username and sentinel_password", name)
		}
	}
	if d.masterSet == "" && o.SentinelUsername+o.SentinelPassword != "" {
		return errors.New("credentials for Sentinel need ?master_set=NAME")
	}
	return nil
}

func (d *Deployment) addSeed(addr string) error {
	u := url.URL{Host: addr}
	host, port := u.Hostname(), cmp.Or(u.Port(), "6379")
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return errors.New("a port must be between 1 and 65535")
	}
	if host == "" || strings.Contains(host, ":") && !strings.HasPrefix(addr, "[") {
		return errSyntax
	}
	d.Seeds = append(d.Seeds, net.JoinHostPort(host, port))
	return nil
}
