package text

import (
	"fmt"
	"net/url"
	"unicode/utf8"
)

// Raw is any bytes. It percent-encodes what jsonb cannot hold, and leaves
// the rest readable.
type Raw string

// MarshalText implements encoding.TextMarshaler.
func (t Raw) MarshalText() ([]byte, error) {
	out := make([]byte, 0, len(t))
	for s := string(t); s != ""; {
		r, width := utf8.DecodeRuneInString(s)
		if r == 0 || r == '%' || r == utf8.RuneError && width == 1 {
			out = fmt.Appendf(out, "%%%02X", s[0])
		} else {
			out = append(out, s[:width]...)
		}
		s = s[width:]
	}
	return out, nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (t *Raw) UnmarshalText(encoded []byte) error {
	s, err := url.PathUnescape(string(encoded))
	*t = Raw(s)
	return err
}
