package pg

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
)

// Narrow reports whether conn's database is not in UTF-8, and so refuses some text.
func Narrow(conn *pgx.Conn) bool { return conn.PgConn().ParameterStatus("server_encoding") != "UTF8" }

// ASCII returns an error's text in a form that a database of any encoding takes.
func ASCII(s string) string {
	var out strings.Builder
	for _, r := range s {
		if r < utf8.RuneSelf {
			out.WriteRune(r)
		} else {
			fmt.Fprintf(&out, "<%U>", r)
		}
	}
	return out.String()
}
