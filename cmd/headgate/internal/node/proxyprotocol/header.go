package proxyprotocol

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/pires/go-proxyproto"
)

const (
	// maxLine is the longest header of version 1.
	maxLine = 107
	// fixedPart is what version 2 has before its addresses. It ends in their length.
	fixedPart = 16
)

// lineSignature has the space, so that a method which starts with PROXY is no header.
var lineSignature = []byte("PROXY ")

// conn is a connection from a trusted peer.
type conn struct {
	net.Conn
	tcp    *net.TCPConn
	client net.Addr
	// unread is the start of a connection that turned out to have no header.
	unread []byte
}

// readHeader takes the header, if there is one, and not a byte more. The library
// parses it, but would read ahead, and would refuse a line that comes in pieces.
func readHeader(tcp *net.TCPConn, timeout time.Duration) (*conn, error) {
	if err := tcp.SetReadDeadline(time.Now().Add(timeout)); err != nil {
		return nil, err
	}
	c := &conn{Conn: tcp, tcp: tcp, client: tcp.RemoteAddr()}
	raw, isHeader, err := readRaw(tcp)
	if err != nil {
		return nil, err
	}
	if !isHeader {
		c.unread = raw
		return c, tcp.SetReadDeadline(time.Time{})
	}
	header, err := proxyproto.Read(bufio.NewReaderSize(bytes.NewReader(raw), len(raw)))
	if err != nil {
		return nil, err
	}
	if source, ok := header.SourceAddr.(*net.TCPAddr); ok && header.Command.IsProxy() {
		c.client = source
	}
	return c, tcp.SetReadDeadline(time.Time{})
}

// readRaw returns the bytes of a header, or else those that show that there is none.
func readRaw(r io.Reader) (raw []byte, isHeader bool, err error) {
	raw = make([]byte, 0, maxLine)
	for err == nil {
		switch {
		case bytes.Equal(raw, lineSignature):
			raw, err = readLine(r, raw)
			return raw, true, err
		case bytes.Equal(raw, proxyproto.SIGV2):
			raw, err = readBinary(r, raw)
			return raw, true, err
		case !bytes.HasPrefix(lineSignature, raw) && !bytes.HasPrefix(proxyproto.SIGV2, raw):
			return raw, false, nil
		}
		raw, err = readMore(r, raw, 1)
	}
	return nil, false, err
}

// readLine leaves a line that is too long for the parser to refuse.
func readLine(r io.Reader, raw []byte) (_ []byte, err error) {
	for err == nil && len(raw) < maxLine && !bytes.ContainsRune(raw, '\n') {
		toCome := len("\r\n")
		if raw[len(raw)-1] == '\r' {
			toCome = 1
		}
		raw, err = readMore(r, raw, toCome)
	}
	return raw, err
}

func readBinary(r io.Reader, raw []byte) ([]byte, error) {
	raw, err := readMore(r, raw, fixedPart-len(raw))
	if err != nil {
		return nil, err
	}
	length := binary.BigEndian.Uint16(raw[fixedPart-2:])
	if length > proxyproto.MaxV2HeaderSize {
		return nil, proxyproto.ErrInvalidLength
	}
	return readMore(r, raw, int(length))
}

func readMore(r io.Reader, raw []byte, n int) ([]byte, error) {
	raw = append(raw, make([]byte, n)...)
	_, err := io.ReadFull(r, raw[len(raw)-n:])
	return raw, err
}

func (c *conn) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

func (c *conn) RemoteAddr() net.Addr                  { return c.client }
func (c *conn) CloseWrite() error                     { return c.tcp.CloseWrite() }
func (c *conn) SyscallConn() (syscall.RawConn, error) { return c.tcp.SyscallConn() }
