package api

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/headgate-go/headgate/internal/nethttp"
)

// callBody is the body of a request to the API.
type callBody interface {
	// fields lists its fields, for an error.
	fields() string
	// validate checks what its types cannot say, and brings names to their usual spelling.
	validate() error
}

// scratch is what reading and answering one call needs, kept for the next.
type scratch struct {
	body    bytes.Buffer
	decoder jsontext.Decoder
	answer  []byte
}

var strict = json.RejectUnknownMembers(true)

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// readBody reads r's body. If it cannot, it answers, and returns false.
func readBody(w http.ResponseWriter, r *http.Request, into *bytes.Buffer) bool {
	var err error
	if r.ContentLength <= maxBody {
		_, err = into.ReadFrom(io.LimitReader(r.Body, maxBody+1))
	}
	if r.ContentLength > maxBody || into.Len() > maxBody {
		if r.ProtoMajor == 1 {
			w.Header().Set("Connection", "close") // The server then lets the client finish writing.
		}
		nethttp.WriteProblem(w, http.StatusRequestEntityTooLarge, fmt.Sprintf("the body is larger than %d bytes", maxBody))
		return false
	}
	if err != nil {
		nethttp.WriteProblem(w, http.StatusBadRequest, "the body did not arrive whole")
	}
	return err == nil
}

// decode reads the body into c. No error quotes a value, which may be a secret.
func (s *scratch) decode(c callBody) error {
	text := bytes.TrimPrefix(s.body.Bytes(), []byte("\ufeff")) // RFC 8259 lets a reader ignore a byte order mark.
	s.body.Next(s.body.Len() - len(text))
	s.decoder.Reset(&s.body, strict)
	if err := json.UnmarshalDecode(&s.decoder, c); err != nil {
		return explain(err, c)
	}
	if err := c.validate(); err != nil {
		return err
	}
	if _, err := s.decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return errors.New("the body goes on after its JSON object")
	}
	return nil
}

// valueError is an error in our own words, which explain passes on.
type valueError struct{ error }

func badValue(format string, args ...any) error { return valueError{fmt.Errorf(format, args...)} }

// explain rewords an error of the JSON library, which names Go types and may quote a value.
func explain(err error, c callBody) error {
	if ours, ok := errors.AsType[valueError](err); ok {
		return ours
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return fmt.Errorf("invalid JSON at byte %d: %w", syntax.ByteOffset, syntax.Err)
	}
	mismatch, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return errors.New("the body is empty; expected a JSON object")
	}
	at := mismatch.JSONPointer
	name := at.LastToken()
	switch {
	case errors.Is(err, json.ErrUnknownName):
		return fmt.Errorf("unknown field %.64q; the fields are %s", name, c.fields())
	case at == "":
		return errors.New("the body must be a JSON object")
	case at.Parent() == "/cost":
		return numberError(fmt.Sprintf("cost.%.256s", strings.ToLower(name)))
	case name == "ticket":
		return errors.New("ticket must be a string")
	}
	return numberError(name)
}
