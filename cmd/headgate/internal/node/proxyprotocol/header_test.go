package proxyprotocol

import (
	"bytes"
	"io"
	"testing"

	"github.com/pires/go-proxyproto"
)

func FuzzHeaderIsReadToItsEndAndNoFurther(f *testing.F) {
	for _, seed := range []string{
		"PROXY TCP4 192.0.2.1 10.0.0.1 4000 443\r\nGET", "PROXY UNKNOWN\r\n\r\n", "PROXY TCP4 192.0.2.1 10.0.0.1 4000 80\r\nGET",
		"\r\n\r\n\x00\r\nQUIT\n\x20\x00\x00\x01ab", "PROPFIND / HTTP/1.1\r\n", "\x16\x03\x01", "PROXY \n",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, sent []byte) {
		conn := bytes.NewReader(sent)
		raw, isHeader, err := readRaw(conn)
		if err != nil {
			return
		}
		rest, _ := io.ReadAll(conn)
		line, _, isLine := bytes.Cut(raw, []byte("\r\n"))
		switch {
		case !bytes.Equal(append(raw, rest...), sent):
			t.Errorf("%q became %q and %q", sent, raw, rest)
		case isHeader != (bytes.HasPrefix(sent, lineSignature) || bytes.HasPrefix(sent, proxyproto.SIGV2)):
			t.Errorf("%q: header %t", sent, isHeader)
		case isLine && bytes.HasPrefix(raw, lineSignature) && len(raw) != len(line)+len("\r\n"):
			t.Errorf("%q is more than the line", raw)
		}
	})
}
