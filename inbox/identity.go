package inbox

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"unicode/utf8"

	"github.com/postern/postern/internal/text"
)

const (
	maxNameBytes = 255
	maxKeyBytes  = 1 << 10
	digestMark   = "#sha256:"
)

func storable(s string, limit int) bool {
	return len(s) <= limit && strings.IndexByte(s, 0) < 0 && utf8.ValidString(s)
}

// indexable returns s if an index on text can hold it, and otherwise its start
// and its digest. Different strings give different results.
func indexable(s string, limit int) string {
	if storable(s, limit) && !strings.Contains(s, digestMark) {
		return s
	}
	sum := sha256.Sum256([]byte(s))
	return text.Storable(s[:min(len(s), 64)], 64) + digestMark + hex.EncodeToString(sum[:])
}
