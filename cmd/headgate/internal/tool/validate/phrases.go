package validate

import (
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

// maxListed is how many alternatives still read as a sentence.
const maxListed = 8

var (
	httpAttribute = regexp.MustCompile(`^(?:ip|method|host|path|priority)$|^(?:header|query|cookie|body|path)\.`)
	credential    = regexp.MustCompile(`(?i)^cookie\.|auth|cookie|key|token|secret|pass|session|signature|credential`)
)

// selection says which requests a rule takes. A rule with no conditions takes all.
func (d *description) selection(match, unless policy.Match, all string) string {
	text := all
	if len(match) > 0 {
		text = "requests where " + d.conditions(match)
	}
	if len(unless) > 0 {
		text += ", unless " + d.conditions(unless)
	}
	return text
}

func (d *description) conditions(m policy.Match) string {
	var conditions []string
	for _, name := range slices.Sorted(maps.Keys(m)) {
		// The output is pasted into reviews and kept in build logs.
		secret := credential.MatchString(name) || slices.Contains(d.keyed, name) && !alwaysPresent(name)
		conditions = append(conditions, name+" is "+alternatives(name, m[name], secret))
	}
	return strings.Join(conditions, " and ")
}

func alternatives(name string, patterns []string, secret bool) string {
	switch {
	case slices.Contains(patterns, "*"):
		return "present"
	case len(patterns) > maxListed || secret && len(patterns) > 1:
		return "one of " + count(float64(len(patterns)), "values")
	}
	words := make([]string, len(patterns))
	for i, p := range patterns {
		address, single := singleAddress(p)
		switch {
		case strings.HasPrefix(p, "sha256:"):
			words[i] = fmt.Sprintf("the value whose SHA-256 starts %.8s", strings.TrimPrefix(p, "sha256:"))
		case secret:
			words[i] = "a given value (not shown)"
		case name == "ip" && single:
			words[i] = address
		case name == "ip" && strings.Contains(p, "/"):
			words[i] = "in " + quoteIfOdd(p)
		default:
			words[i] = quoteIfOdd(p)
		}
	}
	return series(words, "or")
}

func singleAddress(network string) (string, bool) {
	p, err := netip.ParsePrefix(network)
	return p.Addr().String(), err == nil && p.IsSingleIP()
}

// quoteIfOdd shows spaces, and keeps control characters from a terminal.
func quoteIfOdd(s string) string {
	if s == "" || strings.ContainsFunc(s, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }) {
		return strconv.Quote(s)
	}
	return s
}

// series joins items as in "a, b and c".
func series[T any](items []T, conjunction string) string {
	words := make([]string, len(items))
	for i, item := range items {
		words[i] = fmt.Sprint(item)
	}
	return english.WordSeries(words, conjunction)
}

func number(n float64) string { return humanize.Commaf(n) }

// count takes the noun in the plural.
func count(n float64, noun string) string {
	if n == 1 {
		noun = strings.TrimSuffix(noun, "s")
	}
	return number(n) + " " + noun
}

var periods = []struct {
	length time.Duration
	name   string
}{
	{limit.Month, "month"}, {limit.Week, "week"}, {limit.Day, "day"},
	{time.Hour, "hour"}, {time.Minute, "minute"}, {time.Second, "second"},
}

func period(d time.Duration) string {
	for _, p := range periods {
		switch {
		case d == p.length:
			return p.name
		case d%p.length == 0:
			return fmt.Sprintf("%d %ss", d/p.length, p.name)
		}
	}
	return d.String()
}

// statuses writes a whole hundred of sorted statuses as one, such as 5xx.
func statuses(list []int) string {
	const hundred = 100
	var words []string
	for len(list) > 0 {
		if first := list[0]; first%hundred == 0 && len(list) >= hundred && list[hundred-1] == first+hundred-1 {
			words = append(words, fmt.Sprintf("%dxx", first/hundred))
			list = list[hundred:]
		} else {
			words = append(words, strconv.Itoa(first))
			list = list[1:]
		}
	}
	return series(words, "or")
}
