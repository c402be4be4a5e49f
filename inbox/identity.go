package inbox

import (
	"strings"
	"unicode/utf8"

	"github.com/postern/postern/internal/text"
)

const (
	maxNameBytes = 255
	maxKeyBytes  = 1 << 10
	digestMark   = text.DigestMark
)

func storable(s string, limit int) bool {
	return len(s) <= limit && strings.IndexByte(s, 0) < 0 && utf8.ValidString(s)
}

func indexable(s string, limit int) string { return text.Indexable(s, limit) }
