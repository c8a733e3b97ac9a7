package accesslog

import (
	"net/netip"
	"strconv"
	"strings"
)

// readCommon reads the common format and those that extend it:
//
//	[host] address identity user [time] "request" status bytes ["referer" "agent"] ...
func (p *Parser) readCommon(line string) error {
	head, rest, ok := strings.Cut(line, " [")
	timestamp, rest, closed := strings.Cut(rest, "] ")
	w := words{rest: rest}
	if !ok || !closed || !w.next() || !w.quoted {
		return errFormat
	}
	p.set(p.lookup("time_local"), timestamp)
	p.set(p.lookup("request"), unescape(w.text))
	if !w.next() || !isCount(w.text) {
		return errFormat
	}
	p.set(p.lookup("status"), w.text)
	if !w.next() || !isCount(w.text) {
		return errFormat
	}
	if w.text == "-" {
		w.text = "0" // Apache's way of writing it
	}
	p.set(p.lookup("body_bytes_sent"), w.text)
	p.readHead(head)
	p.readTail(w)
	return nil
}

func isCount(text string) bool { return text == "-" || count(text) >= 0 }

// readHead reads what comes before the time. A user's name may hold spaces.
func (p *Parser) readHead(head string) {
	address, rest, _ := strings.Cut(head, " ")
	second, user, _ := strings.Cut(rest, " ")
	switch {
	case second == "-":
	case isAddress(second):
		if strings.Count(address, ":") < 2 || address[0] == '[' { // or else it is a time
			p.set(p.lookup("host"), address)
		}
		address = second
		_, user, _ = strings.Cut(user, " ")
	default:
		// Syslog and container runtimes put words of their own in front.
		before, after, ok := strings.Cut(head, " - ")
		if last := before[strings.LastIndexByte(before, ' ')+1:]; ok && isAddress(last) {
			address, user = last, after
		}
	}
	p.set(p.lookup("remote_addr"), address)
	p.set(p.lookup("remote_user"), unescape(user))
}

// readTail reads what follows the common format: the combined format's two
// headers, then what operators usually add. That is name=value, a quoted
// X-Forwarded-For in third place, and nginx's $request_time, known by its three
// decimals.
func (p *Parser) readTail(w words) {
	for position := 0; w.next(); position++ {
		switch {
		case w.name != "":
			p.name = appendFolded(p.name[:0], w.name)
			p.set(p.bindings[string(p.name)], unescape(w.text))
		case w.quoted && position == 0:
			p.set(p.lookup("http_referer"), unescape(w.text))
		case w.quoted && position == 1:
			p.set(p.lookup("http_user_agent"), unescape(w.text))
		case w.quoted && position == 2 && isAddress(lastHop(w.text)):
			p.set(p.lookup("http_x_forwarded_for"), w.text)
		case isSeconds(w.text):
			p.set(p.lookup("request_time"), w.text)
		}
	}
}

func lastHop(list string) string { return list[strings.LastIndexAny(list, ", ")+1:] }

func isAddress(text string) bool {
	if !strings.ContainsAny(text, ".:") {
		return false // ParseAddr would allocate an error
	}
	_, err := netip.ParseAddr(text)
	return err == nil
}

func isSeconds(text string) bool {
	const digits = "0123456789"
	whole, decimals, _ := strings.Cut(text, ".")
	return len(decimals) == 3 && whole != "" && strings.Trim(whole, digits) == "" && strings.Trim(decimals, digits) == ""
}

// envoyFields are the fields of Envoy's default format from the first byte
// count on. Istio adds the last four.
var envoyFields = [...]string{
	"bytes_received", "bytes_sent", "duration_ms", "upstream_service_time",
	"x_forwarded_for", "user_agent", "x_request_id", "authority", "upstream_host",
	"upstream_cluster", "upstream_local_address", "downstream_local_address", "downstream_remote_address",
}

// readEnvoy reads Envoy's default format, and Istio's, which has more words
// after the flags:
//
//	[time] "request" status flags received sent duration ...
func (p *Parser) readEnvoy(line string) error {
	timestamp, rest, closed := strings.Cut(line[1:], "] ")
	w := words{rest: rest}
	if !closed || !w.next() || !w.quoted {
		return errFormat
	}
	p.set(p.lookup("start_time"), timestamp)
	if w.text != "- - -" { // a TCP connection
		p.set(p.lookup("request"), w.text)
	}
	if !w.next() || !isCount(w.text) {
		return errFormat
	}
	p.set(p.lookup("response_code"), w.text)
	for w.next() && (w.quoted || count(w.text) < 0) {
		continue
	}
	for i, name := range envoyFields {
		p.set(p.lookup(name), w.text)
		if !w.next() && i < 2 {
			return errFormat // cut off before the duration
		}
	}
	return nil
}

// words steps through text, "quoted text", name=text and name="quoted text".
type words struct {
	rest       string
	name, text string
	quoted     bool
}

func (w *words) next() bool {
	s := strings.TrimLeft(w.rest, " \t")
	*w = words{}
	if s == "" {
		return false
	}
	if s[0] != '"' {
		end := strings.IndexAny(s, " \t")
		if end < 0 {
			end = len(s)
		}
		w.text, w.rest = s[:end], s[end:]
		name, value, named := strings.Cut(w.text, "=")
		if !named {
			return true
		}
		w.name, w.text = name, value
		if !strings.HasPrefix(value, `"`) {
			return true
		}
		s = s[len(name)+1:]
	}
	end := closingQuote(s)
	w.text = s[1:end]
	w.rest = s[min(end+1, len(s)):]
	w.quoted = true
	return true
}

// closingQuote finds the quote that ends a word. Apache puts a backslash before
// a quote within one. Envoy does not, so it must also be the word's last byte.
func closingQuote(s string) int {
	end := 0
	for {
		step := strings.IndexByte(s[end+1:], '"')
		if step < 0 {
			return len(s)
		}
		end += step + 1
		backslashes := end - len(strings.TrimRight(s[:end], `\`))
		if backslashes%2 == 0 && (end+1 == len(s) || s[end+1] == ' ' || s[end+1] == '\t') {
			return end
		}
	}
}

// unescape undoes nginx's \x22 and Apache's \" and \n, which are all Go's too.
func unescape(s string) string {
	if !strings.Contains(s, `\`) {
		return s
	}
	var out []byte
	for {
		plain, _, escaped := strings.Cut(s, `\`)
		out = append(out, plain...)
		if !escaped {
			return string(out)
		}
		s = s[len(plain):]
		r, wide, rest, err := strconv.UnquoteChar(s, '"')
		switch {
		case err != nil:
			out, s = append(out, '\\'), s[1:]
		case wide:
			out, s = append(out, string(r)...), rest
		default:
			out, s = append(out, byte(r)), rest
		}
	}
}
