package httprules

import (
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/headgate-go/headgate/internal/header"
)

// UnixPeer stands for the other end of a Unix socket, as it does in nginx's logs
// and headers. Only a program on the same machine can be there, so it is trusted.
const UnixPeer = "unix:"

// IsUnix reports whether addr is that of a Unix socket.
func IsUnix(addr net.Addr) bool { return strings.HasPrefix(addr.Network(), "unix") }

// isUnixPeer also knows how Go writes a peer whose socket has no name.
func isUnixPeer(peer string) bool { return peer == UnixPeer || peer == "@" }

// Trusts reports whether peer, an address with or without a port, is a trusted proxy.
func (r *Rules) Trusts(peer string) bool {
	if isUnixPeer(peer) {
		return true
	}
	if len(r.trusted) == 0 {
		return false
	}
	_, addr := parseHop(peer)
	return r.trustsAddr(addr)
}

func (r *Rules) trustsAddr(addr netip.Addr) bool {
	return slices.ContainsFunc(r.trusted, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// ClientIP returns the rightmost untrusted hop among the lines of
// X-Forwarded-For and the peer, without its port; or "" if none has an IP
// address. If every hop is trusted it returns the first.
//
// An entry that is no address ends the search at the proxy that wrote it.
// Skipping it would reach entries that the client chose.
func (r *Rules) ClientIP(peer string, forwardedFor []string) string {
	client, addr := parseHop(peer)
	if len(forwardedFor) == 0 && isUnixPeer(peer) {
		r.provider.warned.Do(func() {
			r.provider.log.Warn("a request on a Unix socket has no X-Forwarded-For, and so no ip", "fix", "have the proxy in front send X-Forwarded-For")
		})
	}
	if len(forwardedFor) == 0 {
		return client
	}
	if !r.trustsAddr(addr) && !isUnixPeer(peer) {
		r.provider.warnIgnored("X-Forwarded-For", "if a proxy sent it, add the proxy to trusted_proxies")
		return client
	}
	for _, line := range slices.Backward(forwardedFor) {
		for line != "" {
			comma := strings.LastIndexByte(line, ',')
			entry := strings.Trim(line[comma+1:], " \t")
			line = line[:max(comma, 0)]
			if entry == "" || entry == UnixPeer {
				continue
			}
			hop, addr := parseHop(entry)
			if hop == "" {
				return client
			}
			client = hop
			if !r.trustsAddr(addr) {
				return client
			}
		}
	}
	return client
}

// ClientIPHeader returns the canonical name of the policy's client_ip_header. It
// is "" if there is none, or if that is X-Forwarded-For, which is read anyway.
func (r *Rules) ClientIPHeader() string { return r.clientIPHeader }

// StatedIP returns the address that a trusted peer gives in the lines of
// ClientIPHeader, or "". Only the last entry counts, since a proxy that appends
// to what the client sent writes last.
func (r *Rules) StatedIP(peer string, lines []string) string {
	if len(lines) == 0 {
		return ""
	}
	if !r.Trusts(peer) {
		r.provider.warnIgnored(r.clientIPHeader, "if a proxy sent it, add the proxy to trusted_proxies")
		return ""
	}
	last := lines[len(lines)-1]
	client, _ := parseHop(strings.Trim(last[strings.LastIndexByte(last, ',')+1:], " \t"))
	return client
}

func (r *Request) clientIP() string {
	if name := r.Rules.clientIPHeader; name != "" {
		if client := r.Rules.StatedIP(r.Peer, r.Header.Values(name)); client != "" {
			return client
		}
		r.warnIfUnstated()
	}
	forwardedFor := r.Header.Values("X-Forwarded-For")
	if len(forwardedFor) == 0 && r.Rules.clientIPHeader == "" {
		for _, name := range [...]string{"Forwarded", "X-Real-Ip"} {
			if header.Has(r.Header, name) {
				r.Rules.provider.warnIgnored(name, "only X-Forwarded-For is read, or the policy's client_ip_header, and only from trusted_proxies")
			}
		}
	}
	return r.Rules.ClientIP(r.Peer, forwardedFor)
}

// warnIfUnstated passes over a proxy's own requests, such as health checks, which forward for nobody.
func (r *Request) warnIfUnstated() {
	if header.Has(r.Header, "X-Forwarded-For") && r.Rules.Trusts(r.Peer) {
		r.Rules.provider.warnedUnstated.Do(func() {
			r.Rules.provider.log.Warn("a trusted proxy gave no address in client_ip_header, so ip comes from X-Forwarded-For", "header", r.Rules.clientIPHeader)
		})
	}
}

// warnIgnored leaves the peer out: an address may be a key value.
func (pr *Provider) warnIgnored(name, fix string) {
	pr.warned.Do(func() {
		pr.log.Warn("ignoring a forwarding header, so ip is the address of the connection", "header", name, "fix", fix)
	})
}

// parseHop reads an address as proxies write it: perhaps quoted, in brackets,
// with a zone or with a port. It returns the bare address as part of hop, and
// unmapped; or "" and the zero Addr.
func parseHop(hop string) (string, netip.Addr) {
	if isUnixPeer(hop) {
		return "", netip.Addr{} // ParseAddr would allocate an error.
	}
	host, port := unquote(hop), ""
	if inner, ok := strings.CutPrefix(host, "["); ok {
		host, port, ok = strings.Cut(inner, "]")
		if !ok || port != "" && port[0] != ':' {
			return "", netip.Addr{}
		}
		port = strings.TrimPrefix(port, ":")
	} else if strings.Count(host, ":") == 1 {
		host, port, _ = strings.Cut(host, ":")
	}
	host, _, _ = strings.Cut(host, "%")
	addr, err := netip.ParseAddr(host)
	if err != nil || strings.ContainsFunc(port, func(c rune) bool { return c < '0' || c > '9' }) {
		return "", netip.Addr{}
	}
	return host, addr.Unmap()
}

func unquote(s string) string {
	if len(s) >= 2 && s[0] == '"' && s[len(s)-1] == '"' {
		return s[1 : len(s)-1]
	}
	return s
}
