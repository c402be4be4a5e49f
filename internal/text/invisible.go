package text

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// invisible holds controls, spaces and the characters that are drawn as nothing.
// Variation selectors are left out, since they end emoji. The SQL function
// name_problem has the same list.
var invisible = &unicode.RangeTable{
	R16: []unicode.Range16{
		{Lo: 0x0000, Hi: 0x0020, Stride: 1}, {Lo: 0x007F, Hi: 0x00A0, Stride: 1}, {Lo: 0x00AD, Hi: 0x00AD, Stride: 1},
		{Lo: 0x034F, Hi: 0x034F, Stride: 1}, {Lo: 0x061C, Hi: 0x061C, Stride: 1}, {Lo: 0x115F, Hi: 0x1160, Stride: 1},
		{Lo: 0x1680, Hi: 0x1680, Stride: 1}, {Lo: 0x17B4, Hi: 0x17B5, Stride: 1}, {Lo: 0x180E, Hi: 0x180E, Stride: 1},
		{Lo: 0x2000, Hi: 0x200F, Stride: 1}, {Lo: 0x2028, Hi: 0x202F, Stride: 1}, {Lo: 0x205F, Hi: 0x206F, Stride: 1},
		{Lo: 0x2800, Hi: 0x2800, Stride: 1}, {Lo: 0x3000, Hi: 0x3000, Stride: 1}, {Lo: 0x3164, Hi: 0x3164, Stride: 1},
		{Lo: 0xFEFF, Hi: 0xFEFF, Stride: 1}, {Lo: 0xFFA0, Hi: 0xFFA0, Stride: 1}, {Lo: 0xFFF0, Hi: 0xFFFB, Stride: 1},
	},
	R32:         []unicode.Range32{{Lo: 0xE0000, Hi: 0xE007F, Stride: 1}},
	LatinOffset: 3,
}

// Invisible reports whether r shows as blank space, or not at all.
func Invisible(r rune) bool { return (r <= ' ' || r >= 0x7F) && unicode.Is(invisible, r) }

// Trim removes the invisible characters around an address or a secret.
func Trim(s string) string { return strings.TrimFunc(s, Invisible) }

// CheckEnds refuses a name that begins or ends with an invisible character, and
// shows it. A name is not trimmed, since something may be stored under it as it is.
func CheckEnds(field string, names ...string) error {
	for _, name := range names {
		first, _ := utf8.DecodeRuneInString(name)
		last, _ := utf8.DecodeLastRuneInString(name)
		if Invisible(first) || Invisible(last) {
			return fmt.Errorf("%s %+q begins or ends with an invisible character", field, name)
		}
	}
	return nil
}

// CheckName is [Check] and [CheckEnds].
func CheckName(field, name string, limit int) error {
	if err := Check(field, name, limit); err != nil {
		return err
	}
	return CheckEnds(field, name)
}
