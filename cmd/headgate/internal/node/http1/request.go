package http1

import (
	"bytes"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/headgate-go/headgate/internal/header"
)

// Kind says who can serve a request.
type Kind uint8

const (
	// Incomplete means that the head has not ended yet.
	Incomplete Kind = iota
	// Plain is HTTP/1.1 for a path on one host, with no body or one of a stated
	// length, that asks for no upgrade and no 100 Continue.
	Plain
	// Framed is any other request in the strict grammar. Where it ends is certain.
	Framed
	// Irregular is the rest. Only net/http can tell if it is valid, and where it ends.
	Irregular
)

// Request is the head of a request. It can be used again for the next.
type Request struct {
	// HeadSize and ContentLength are set for a Plain or a Framed request. The length
	// of a chunked body is -1.
	HeadSize      int
	ContentLength int64

	// The rest is set for a Plain request, as in an [http.Request].
	Method, Target, Host string
	URL                  url.URL
	Header               header.List
	Close                bool

	fields fieldScanner
}

// Parse reads the head with which b starts. It may change the case of names in b.
func (r *Request) Parse(b []byte) Kind {
	lineSize := bytes.IndexByte(b, '\n') + 1
	if lineSize == 0 {
		return Incomplete
	}
	method, rest, _ := bytes.Cut(b[:lineSize], []byte(" "))
	target, version, _ := bytes.Cut(rest, []byte(" "))
	isOld := string(version) == "HTTP/1.0\r\n"
	if !isOld && string(version) != "HTTP/1.1\r\n" || !allIn(&isToken, method) || len(target) == 0 {
		return Irregular
	}
	switch r.fields.scan(b, lineSize) {
	case incomplete:
		return Incomplete
	case irregular:
		return Irregular
	}
	r.HeadSize = r.fields.size
	r.ContentLength = max(r.fields.length, 0)
	switch {
	case r.fields.chunked && isOld:
		return Irregular
	case r.fields.chunked:
		r.ContentLength = -1
		return Framed
	case isOld || target[0] != '/' || string(method) == http.MethodConnect:
		return Framed
	}

	head := string(b[:r.HeadSize])
	r.Method = head[:len(method)]
	r.Target = head[len(method)+1:][:len(target)]
	if !r.setHeader(head) || !r.setURL() {
		return Framed
	}
	return Plain
}

// setHeader reports whether the header is that of a Plain request.
func (r *Request) setHeader(head string) bool {
	r.Header.Reset()
	r.Close = false
	hosts := 0
	for _, f := range r.fields.spans {
		name, value := head[f.name:f.colon], head[f.value:f.end]
		switch name {
		case "Host":
			r.Host = value
			hosts++
			continue
		case "Expect", "Upgrade", "Trailer":
			return false
		case "Connection":
			r.Close = r.Close || value != "keep-alive" && httpguts.HeaderValuesContainsToken([]string{value}, "close")
		}
		r.Header.Add(name, value)
	}
	fixPragma(&r.Header)
	return hosts == 1 && IsPlainHost(r.Host)
}

// setURL reports whether the target is valid.
func (r *Request) setURL() bool {
	path, query, hasQuery := strings.Cut(r.Target, "?")
	if allIn(&needsNoEscape, path) && (query == "" || allIn(&isVisible, query)) {
		r.URL = url.URL{Path: path, RawQuery: query, ForceQuery: hasQuery && query == ""}
		return true
	}
	u, err := url.ParseRequestURI(r.Target)
	if err == nil {
		r.URL = *u
	}
	return err == nil
}

// IsPlainHost reports whether host is a name or an address, perhaps with a port,
// that net/http would accept and pass on unchanged.
func IsPlainHost(host string) bool { return allIn(&isHostByte, host) }

var (
	isHostByte    = alphanumericAnd("-._:[]")
	needsNoEscape = alphanumericAnd("-._~$&+,/:;=@")
	isVisible     = alphanumericAnd("!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~")
)

func alphanumericAnd(others string) (table [256]bool) {
	for _, c := range "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz" + others {
		table[c] = true
	}
	return table
}

// allIn reports whether text is not empty, and has only bytes of the set.
func allIn[T string | []byte](set *[256]bool, text T) bool {
	for i := range len(text) {
		if !set[text[i]] {
			return false
		}
	}
	return len(text) > 0
}
