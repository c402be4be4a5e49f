package text

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// Check refuses a value that is over limit bytes, or that PostgreSQL's text type
// would not take. The error names the field and does not quote the value.
func Check(field, value string, limit int) error {
	switch {
	case len(value) > limit:
		return fmt.Errorf("%s is %d bytes; the limit is %d", field, len(value), limit)
	case strings.IndexByte(value, 0) >= 0:
		return fmt.Errorf("%s holds a NUL byte", field)
	case !utf8.ValidString(value):
		return fmt.Errorf("%s is not valid UTF-8", field)
	}
	return nil
}
