package body

import (
	"bytes"
	"regexp"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// toUTF8 drops a byte order mark, and converts text that is in UTF-16 or UTF-32.
// Python and Jackson detect those whatever the header says.
func toUTF8(content []byte) (text []byte, wide bool) {
	text = content
	from := wideEncoding(content)
	if from != nil {
		text, _ = from.NewDecoder().Bytes(content) // What is invalid becomes U+FFFD.
	}
	return bytes.TrimPrefix(text, []byte("\ufeff")), from != nil
}

// wideEncoding goes by a byte order mark, or else by the zeros around a first
// character in ASCII. It returns nil for UTF-8.
func wideEncoding(b []byte) encoding.Encoding {
	switch {
	case len(b) < 4:
		return nil
	case b[0] == 0 && b[1] == 0:
		return utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)
	case b[0] == 0 || b[0] == 0xfe && b[1] == 0xff:
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	case b[1] != 0 && (b[0] != 0xff || b[1] != 0xfe):
		return nil
	case b[2] == 0 && b[3] == 0:
		return utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)
	}
	return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
}

var (
	charsetParameter = regexp.MustCompile(`charset[*\d]*\s*=\s*"?([^";]*)`)
	// In these charsets a name in ASCII has one spelling. In UTF-7 or EBCDIC it has others.
	extendsASCII = regexp.MustCompile(`^(utf-?8|(us-)?ascii|latin-?1|iso-?8859-\d+|(windows-|cp)125\d|shift[-_]jis|euc-(jp|kr)|gb(k|2312|18030)|big5|koi8-[ru])?$`)
	wideCharset  = regexp.MustCompile(`^utf-?(16|32)-?([bl]e)?$`)
)

// charsetIsReadable checks every charset that a server may find in a Content-Type.
func charsetIsReadable(contentType string, wide bool) bool {
	for _, match := range charsetParameter.FindAllStringSubmatch(strings.ToLower(contentType), -1) {
		charset := strings.TrimSpace(match[1])
		if !extendsASCII.MatchString(charset) && (!wide || !wideCharset.MatchString(charset)) {
			return false
		}
	}
	return true
}
