package text

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Shows reports whether r appears as itself on a page or a terminal, and leaves the
// text around it alone.
func Shows(r rune) bool { return r == ' ' || unicode.IsGraphic(r) && !Invisible(r) }

// Visible writes as escapes, such as \u202e, the bytes that are not UTF-8 and the
// characters that do not show, apart from those in keep.
func Visible(s, keep string) string {
	var out strings.Builder
	out.Grow(len(s))
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if Shows(r) && (r != utf8.RuneError || size > 1) || strings.ContainsRune(keep, r) {
			out.WriteRune(r)
		} else {
			quoted := strconv.QuoteToASCII(s[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[size:]
	}
	return out.String()
}
