package txpipe

import "strings"

var plainWords = [...]string{"select", "insert", "update", "delete", "with", "merge"}

// Plain reports whether sql is sure to be a single query, which can neither end a
// transaction nor make a savepoint. It says no to whatever it does not know.
func Plain(sql string) bool {
	const space = " \t\r\n"
	for sql = strings.TrimLeft(sql, space); strings.HasPrefix(sql, "--"); sql = strings.TrimLeft(sql, space) {
		end := strings.IndexAny(sql, "\r\n")
		if end < 0 {
			return false
		}
		sql = sql[end:]
	}
	end := strings.IndexAny(sql, space)
	if end < 0 || strings.Contains(strings.TrimRight(sql, space+";"), ";") {
		return false
	}
	for _, word := range plainWords {
		if strings.EqualFold(sql[:end], word) {
			return true
		}
	}
	return false
}
