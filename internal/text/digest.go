package text

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"unicode/utf8"
)

// DigestMark stands between the start and the digest in a result of [Indexable].
const DigestMark = "#sha256:"

// Indexable returns s if an index on text can hold it, and otherwise its start
// and its digest. Different strings give different results.
func Indexable(s string, limit int) string {
	if len(s) <= limit && strings.IndexByte(s, 0) < 0 && utf8.ValidString(s) && !strings.Contains(s, DigestMark) {
		return s
	}
	sum := sha256.Sum256([]byte(s))
	return Storable(s[:min(len(s), 64)], 64) + DigestMark + hex.EncodeToString(sum[:])
}
