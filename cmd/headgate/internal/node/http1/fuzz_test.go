package http1

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/internal/testkit/wiretest"
)

// unread returns how much of a source nobody has taken from its reader.
func unread(r *bufio.Reader) int {
	rest, _ := io.ReadAll(r)
	return len(rest)
}

func FuzzRequestIsReadAsNetHTTPReadsIt(f *testing.F) {
	for _, seed := range wiretest.Requests {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, sent []byte) {
		var got Request
		kind := got.Parse(bytes.Clone(sent))
		if kind != Plain && kind != Framed {
			return
		}
		source := bufio.NewReader(bytes.NewReader(sent))
		want, err := http.ReadRequest(source)
		if err != nil {
			if kind == Plain {
				t.Fatalf("a plain request is an error to net/http: %v", err)
			}
			return
		}
		if size := len(sent) - source.Buffered(); got.ContentLength != want.ContentLength || len(sent) < 4096 && got.HeadSize != size {
			t.Fatalf("got a head of %d and a body of %d, want %d and %d", got.HeadSize, got.ContentLength, size, want.ContentLength)
		}
		_, err = io.Copy(io.Discard, want.Body)
		framing, size := got.Framing(), 0
		for piece := range bytes.Lines(sent) {
			size += framing.Take(piece)
		}
		if end := len(sent) - unread(source); err == nil && !framing.Lost() && (!framing.Ended() || size != end) {
			t.Fatalf("the request ends at %d (%v), want %d", size, framing.Ended(), end)
		}
		if kind == Framed {
			return
		}
		delete(want.Header, "Host")
		same := got.Method == want.Method && got.Target == want.RequestURI && got.Host == want.Host && got.Close == want.Close
		if !same || got.URL != *want.URL || !reflect.DeepEqual(header.Clone(&got.Header), header.Map(want.Header)) {
			t.Fatalf(" got %+v\nwant %+v", &got, want)
		}
	})
}

func FuzzResponseIsReadAsNetHTTPReadsIt(f *testing.F) {
	for i, seed := range wiretest.Responses {
		f.Add([]byte(seed), false, i%2 == 0)
		f.Add([]byte(seed), true, i%2 == 1)
	}
	f.Fuzz(func(t *testing.T, sent []byte, isHead, trickles bool) {
		method := http.MethodGet
		if isHead {
			method = http.MethodHead
		}
		var source io.Reader = bytes.NewReader(sent)
		if trickles {
			source = iotest.OneByteReader(source)
		}
		var got Response
		var fields header.List
		got.Reset(source, method)
		gotErr := got.ReadHead(&fields)

		reference := bufio.NewReaderSize(bytes.NewReader(sent), readBuffer)
		want, wantErr := http.ReadResponse(reference, &http.Request{Method: method}) //nolint:bodyclose // It is in memory.
		if failed := wantErr != nil || want.StatusCode < 100; failed || gotErr != nil {
			if !failed || gotErr == nil {
				t.Fatalf("got %v, want %v", gotErr, wantErr)
			}
			return
		}
		fields.Del("Connection")
		delete(want.Header, "Connection")
		if got.Status != want.StatusCode || got.Close != want.Close || !reflect.DeepEqual(header.Clone(&fields), header.Map(want.Header)) {
			t.Fatalf("got %d %v, close %v\nwant %+v", got.Status, header.Clone(&fields), got.Close, want)
		}

		body, whole := got.Whole()
		if !whole {
			body, gotErr = io.ReadAll(&got)
		}
		wantBody, wantErr := io.ReadAll(want.Body)
		if !bytes.Equal(body, wantBody) || (gotErr == nil) != (wantErr == nil) {
			t.Fatalf("got %q, %v; want %q, %v", body, gotErr, wantBody, wantErr)
		}
		if wantErr == nil && (len(got.Trailer)+len(want.Trailer) > 0 && !reflect.DeepEqual(got.Trailer, want.Trailer) || unread(got.reader) != unread(reference)) {
			t.Fatalf("the response ends elsewhere, or with the trailer %v for %v", got.Trailer, want.Trailer)
		}
	})
}

func FuzzAFieldStaysOnItsLine(f *testing.F) {
	f.Add("Name", "a\r\nInjected: 1")
	f.Add("Na me", "12345678\n2345678\x00\x7f")
	f.Add("A\r\nB", "")
	f.Fuzz(func(t *testing.T, name, value string) {
		line := string(AppendField(nil, name, value))
		text, ended := strings.CutSuffix(line, "\r\n")
		if line != "" && (!ended || strings.ContainsAny(text, "\r\n\x00") || strings.Index(text, ": ") != len(name)) {
			t.Errorf("wrote %q", line)
		}
	})
}
