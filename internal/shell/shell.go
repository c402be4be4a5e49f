// Package shell writes command lines that are safe to paste.
package shell

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.,/:"

// Join returns the line that a POSIX shell reads as these words. It is all printable,
// so that it means the same once it has been shown and copied.
func Join(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = quote(word)
	}
	return strings.Join(quoted, " ")
}

func quote(word string) string {
	switch {
	case word != "" && strings.Trim(word, plain) == "":
		return word
	case utf8.ValidString(word) && !strings.ContainsFunc(word, func(r rune) bool { return !strconv.IsPrint(r) }):
		return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	// A shell without $'...' reads this as one word too, since it holds no quote.
	escaped := []byte("$'")
	for _, b := range []byte(word) {
		if strings.IndexByte(plain, b) >= 0 {
			escaped = append(escaped, b)
		} else {
			escaped = fmt.Appendf(escaped, `\%03o`, b)
		}
	}
	return string(escaped) + "'"
}
