package body

import (
	"math"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// likeness is how close a name that was sent is to one in a policy.
type likeness uint8

const (
	different likeness = iota
	// similar names differ in their separators, as user_id and userId do. Protobuf's
	// JSON and PHP take them for one. Clients may send both, which is no repetition.
	similar
	// sameButForCase names are one to Go's encoding/json, ASP.NET and others.
	sameButForCase
	identical
)

// compareNames allocates nothing, since a body may have millions of names.
func compareNames(sent, wanted string) likeness {
	if sent == wanted {
		return identical
	}
	sent, _, _ = strings.Cut(sent, "\x00") // where a parser in C stops
	result := sameButForCase
	for first := true; sent != "" && wanted != ""; first = false {
		s, sentSize := utf8.DecodeRuneInString(sent)
		w, wantedSize := utf8.DecodeRuneInString(wanted)
		switch {
		case fold(s) == fold(w):
			sent = sent[sentSize:]
			wanted = wanted[wantedSize:]
		case first: // _id is not id
			return different
		case isSeparator(s):
			sent = sent[sentSize:]
			result = similar
		case isSeparator(w):
			wanted = wanted[wantedSize:]
			result = similar
		default:
			return different
		}
	}
	if sent != wanted {
		return different
	}
	return result
}

// fold joins what Unicode's simple folding does, such as k and the Kelvin sign,
// and also the Turkish i's, as Java does.
func fold(r rune) rune { return unicode.ToUpper(unicode.ToLower(r)) }

func isSeparator(r rune) bool {
	return r == '_' || r == '-' || r == '.' || r == ' ' || r == '[' || r == ']'
}

// trimPadding removes what servers commonly trim from a value before they use it.
func trimPadding(value string) string {
	return strings.TrimFunc(value, func(r rune) bool { return r <= ' ' || r == '\ufeff' || unicode.IsSpace(r) })
}

// maxIntegerDigits is enough for 128 bits.
const maxIntegerDigits = 40

// CanonicalNumber gives all spellings of a JSON number one text: 42, 42.0 and 4.2e1
// are "42". An integer keeps all its digits. Any other number is rounded to 64
// bits, as servers round it.
func CanonicalNumber(number string) string {
	if integer, ok := exactInteger(number); ok {
		return integer
	}
	f, _ := strconv.ParseFloat(number, 64) // Out of range, it is an infinity.
	switch {
	case f == 0:
		return "0"
	case math.Abs(f) < 1e-9 || math.Abs(f) > 1e40:
		return strconv.FormatFloat(f, 'g', -1, 64)
	}
	return strconv.FormatFloat(f, 'f', -1, 64)
}

func exactInteger(number string) (text string, ok bool) {
	unsigned, negative := strings.CutPrefix(number, "-")
	mantissa, exponent, hasExponent := strings.Cut(strings.ToLower(unsigned), "e")
	zeros := 0
	if hasExponent {
		power, err := strconv.ParseInt(exponent, 10, 32)
		if err != nil {
			return "", false
		}
		zeros = int(power)
	}
	whole, fraction, _ := strings.Cut(mantissa, ".")
	padded := strings.TrimLeft(whole+fraction, "0")
	digits := strings.TrimRight(padded, "0")
	zeros += len(padded) - len(digits) - len(fraction)
	if digits == "" || zeros < 0 || len(digits)+zeros > maxIntegerDigits {
		return "", false
	}
	if negative {
		digits = "-" + digits
	}
	return digits + strings.Repeat("0", zeros), true
}
