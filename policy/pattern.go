package policy

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"strings"
)

const digestPrefix = "sha256:"

// pattern is one alternative of a match entry. With no glob, digest or network
// it stands for its literal alone.
type pattern struct {
	text    string // as Spec reports it
	literal string // as values are compared with it
	glob    glob
	digest  string // the raw bytes
	network netip.Prefix

	// These are literal and glob for comparing in any letter case, and whether they
	// differ from those.
	foldedLiteral string
	foldedGlob    glob
	hasUpperCase  bool
	// subtree is /a for the path /a/*, the most common pattern, which needs no glob.
	subtree string
	// flag means that a value may be empty and still count, as in ?draft.
	flag bool
	// word means that letter case counts, unless the request says that it does not.
	word bool
}

// parsePattern normalises a pattern as values of its kind are normalised. Its
// errors do not repeat the text, which may be a secret.
func parsePattern(k kind, text string) (pattern, error) {
	p, err := parseSyntax(k, text)
	p.literal, p.flag = p.text, k == kindQuery
	if scheme, _, ok := splitCredential(k, p.text); ok && scheme != "" && !strings.Contains(scheme, "*") {
		p.literal = new(scratch).credential(k, p.text)
		if p.glob != nil {
			p.glob = parseGlob(p.literal)
		}
	}
	if root, open := strings.CutSuffix(p.text, "/*"); open && k == kindPath && !strings.ContainsAny(root, "*{") {
		p.subtree = root
	}
	p.foldedLiteral = p.literal
	p.foldedGlob = p.glob
	p.word = k == kindWord
	if k == kindPath || k == kindRPC || k == kindWord {
		p.foldedLiteral = new(scratch).lower(p.literal)
		p.foldedGlob = p.glob.lower()
		p.hasUpperCase = p.foldedLiteral != p.literal
	}
	return p, err
}

func parseSyntax(k kind, text string) (pattern, error) {
	switch {
	case len(text) > maxPatternLength:
		return pattern{}, fmt.Errorf("a pattern is at most %d bytes long; match a longer value by its sha256", maxPatternLength)
	case len(text) >= len(digestPrefix) && strings.EqualFold(text[:len(digestPrefix)], digestPrefix):
		return parseDigest(strings.TrimSpace(text[len(digestPrefix):]))
	case k == kindPath:
		return parsePath(text)
	}
	starred := strings.Contains(text, "*")
	switch k {
	case kindMethod:
		text = strings.ToUpper(text)
		if !httpToken.MatchString(text) {
			return pattern{}, errors.New("not an HTTP method; write several as a list, such as [GET, HEAD]")
		}
	case kindHost:
		if withoutPort(text) != strings.Trim(text, "[]") || strings.ContainsAny(text, "/, ") {
			return pattern{}, errors.New("a host is matched without a scheme, port or path; write it as api.example.com, and several as a list")
		}
		text = new(scratch).host(text)
	case kindPriority:
		text = strings.ToLower(text)
		if !starred {
			class, err := parseClass(text)
			return pattern{text: class.String()}, err
		}
	case kindIP:
		text = strings.ToLower(text)
		if !starred {
			network, err := parseNetwork(text)
			return pattern{text: network.String(), network: network}, err
		}
	}
	if starred {
		return pattern{text: text, glob: parseGlob(text)}, nil
	}
	return pattern{text: text}, nil
}

func parseDigest(digits string) (pattern, error) {
	digest, err := hex.DecodeString(digits)
	if err != nil || len(digest) != sha256.Size {
		return pattern{}, errors.New(`sha256: must be followed by 64 hexadecimal digits, as printed by: printf %s "$VALUE" | sha256sum`)
	}
	return pattern{text: digestPrefix + hex.EncodeToString(digest), digest: string(digest)}, nil
}

// starRun lets /a/** mean what /a/* does, as people used to other globs expect.
var starRun = regexp.MustCompile(`\*{2,}`)

func parsePath(text string) (p pattern, err error) {
	p.text = starRun.ReplaceAllString(new(scratch).path(text), "*")
	if strings.ContainsAny(p.text, "*{}") {
		p.glob, err = parsePathGlob(p.text)
	}
	return p, err
}

// parseNetwork reads a CIDR network or a single address.
func parseNetwork(text string) (netip.Prefix, error) {
	network, err := netip.ParsePrefix(text)
	if addr, addrErr := netip.ParseAddr(text); addrErr == nil {
		network, err = addr.Prefix(addr.BitLen())
	}
	if err != nil {
		return netip.Prefix{}, errors.New("expected an address or a CIDR network, such as 192.0.2.7, 10.0.0.0/8 or 2001:db8::/32")
	}
	return canonicalNetwork(network), nil
}

// canonicalNetwork drops host bits, and unmaps IPv4 as addresses are unmapped.
func canonicalNetwork(network netip.Prefix) netip.Prefix {
	const mappedBits = 96
	if addr := network.Addr(); addr.Is4In6() && network.Bits() >= mappedBits {
		network = netip.PrefixFrom(addr.Unmap(), network.Bits()-mappedBits)
	}
	return network.Masked()
}

func (p *pattern) isLiteral() bool { return p.glob == nil && p.digest == "" && !p.network.IsValid() }

// isVerbatim reports whether the pattern may hold a scheme that could not be
// told apart from the rest, as in a digest or in bearer*.
func (p *pattern) isVerbatim() bool {
	first, _, _ := strings.Cut(p.text, " ")
	return p.digest != "" || p.text != "*" && strings.Contains(first, "*") && !strings.HasPrefix(first, "/")
}

func (p *pattern) fit(r *request, x *reading) fit {
	var exact bool
	switch {
	case p.subtree != "":
		below, ok := strings.CutPrefix(x.text, p.subtree)
		exact = ok && (below == "" || below[0] == '/')
	case p.glob != nil:
		_, exact = p.glob.match(x.text, "")
		if exact && x.text == "" {
			// An empty value is an absent one, but many servers take ?draft as set.
			if p.flag {
				return maybe
			}
			return no
		}
	case p.digest != "":
		exact = p.digest == r.digest(x)
	case p.network.IsValid():
		exact = p.network.Contains(x.address())
	default:
		exact = p.literal == x.text
	}
	switch {
	case exact, p.word && x.anyCase && p.fitsFolded(x):
		return yes
	case p.word:
		return no
	case (x.lower != "" || p.hasUpperCase) && p.fitsFolded(x):
		return maybe
	}
	return no
}

func (p *pattern) fitsFolded(x *reading) bool {
	if p.glob == nil {
		return p.digest == "" && p.foldedLiteral == x.folded()
	}
	_, ok := p.foldedGlob.match(x.folded(), "")
	return ok
}

// respell returns a path that fits in some letter case, with the parts that fit
// the pattern's literal text spelled as the pattern spells them.
func (p *pattern) respell(r *request, x *reading) (path string, ok bool) {
	switch {
	case !p.fitsFolded(x):
		return "", false
	case p.glob == nil:
		return p.literal, true
	}
	start := len(r.scratch)
	r.scratch = append(r.scratch, x.text...)
	p.glob.overwrite(r.scratch[start:], p.foldedGlob, x.folded())
	return r.scratch.since(start), true
}
