// Package upstreamurl reads the URLs of an upstream's replicas, for the policy
// and for --upstream alike. No error repeats a URL, which may hold a password.
package upstreamurl

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// MaxReplicas bounds the URLs of one upstream, and the addresses of one name.
const MaxReplicas = 256

// URL is where a replica is.
type URL struct {
	// Scheme is http, https or h2c.
	Scheme string
	// Authority is as it was written. Hostname and Port are its parts, with the default port filled in.
	Authority, Hostname, Port string
	// Prefix is the escaped path, without a final slash.
	Prefix string
}

// Address returns the host and port to dial.
func (u URL) Address() string { return net.JoinHostPort(u.Hostname, u.Port) }

// String returns the URL without its path.
func (u URL) String() string { return u.Scheme + "://" + u.Authority }

// ParseReplicas reads the URLs of one upstream. With an error it returns the
// index of the URL that is at fault.
func ParseReplicas(texts []string) (urls []URL, bad int, err error) {
	if len(texts) > MaxReplicas {
		return nil, MaxReplicas, fmt.Errorf("an upstream has at most %d URLs; one name can stand for many addresses", MaxReplicas)
	}
	for i, text := range texts {
		u, err := parse(strings.TrimSpace(text))
		switch {
		case err != nil:
			return nil, i, err
		case i > 0 && u.Prefix != urls[0].Prefix:
			return nil, i, errors.New("the URLs of one upstream are replicas, so they must have the same path")
		case slices.ContainsFunc(urls, func(other URL) bool { return strings.EqualFold(other.Address(), u.Address()) }):
			return nil, i, errors.New("this replica is listed twice; remove one")
		}
		urls = append(urls, u)
	}
	return urls, 0, nil
}

var defaultPorts = map[string]string{"http": "80", "h2c": "80", "https": "443"}

func parse(text string) (URL, error) {
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Hostname() == "" || defaultPorts[u.Scheme] == "" || strings.Contains(u.Host, ","):
		return URL{}, errors.New("expected an http://, https:// or h2c:// URL, such as http://127.0.0.1:3000")
	case u.User != nil || u.RawQuery != "" || u.Fragment != "":
		return URL{}, errors.New("the URL cannot have a user, a query or a fragment")
	case strings.Contains(u.Path, "://"):
		return URL{}, errors.New("this is several URLs in one; give each by itself")
	}
	port := cmp.Or(u.Port(), defaultPorts[u.Scheme])
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
		return URL{}, errors.New("the URL's port must be from 1 to 65535")
	}
	return URL{Scheme: u.Scheme, Authority: u.Host, Hostname: u.Hostname(), Port: port, Prefix: strings.TrimRight(u.EscapedPath(), "/")}, nil
}
