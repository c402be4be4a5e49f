// Package text makes outside text fit to store and to log.
package text

import (
	"fmt"
	"runtime"
	"strings"
)

// Storable returns s as PostgreSQL's text type takes it, cut to limit bytes.
func Storable(s string, limit int) string {
	s = strings.ToValidUTF8(strings.ReplaceAll(s, "\x00", "?"), "?")
	if len(s) <= limit {
		return s
	}
	return strings.ToValidUTF8(s[:limit], "")
}

// Panic describes a recovered value. Only the runtime's own messages are
// quoted: any other value may hold a payload.
func Panic(value any) string {
	if err, ok := value.(runtime.Error); ok {
		return "panic: " + err.Error()
	}
	return fmt.Sprintf("panic with a value of type %T", value)
}
