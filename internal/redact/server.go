package redact

import (
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// namesOnly matches the SQLSTATEs whose primary message quotes names at most.
// Of class 42 it leaves out syntax errors, which quote the statement.
var namesOnly = regexp.MustCompile(`^(08|0A|21|22001|22004|22012|23|25|26|27|28|2B|2D|34|3B|3D|3F|40|42[^6]|44|53|54|55|57|58|72|P000[23])`)

// opening matches what the server's commonest messages say before a value, or instead of one.
var opening = regexp.MustCompile(`^(?:invalid input syntax for type [a-z ]+|invalid input value for enum [\w.]+|` +
	`invalid byte sequence for encoding|date/time field value out of range|unsupported Unicode escape sequence|` +
	`numeric field overflow|(?:smallint|integer|bigint) out of range|syntax error)`)

// mayQuote reports whether a message of the server's may hold a value.
func mayQuote(state, message string) bool {
	return !namesOnly.MatchString(state) && !ours(state, message)
}

// ours knows Postern's own refusals, which name no value.
func ours(state, message string) bool {
	return strings.HasPrefix(state, "PO") || state == "25006" || strings.HasPrefix(message, "postern: ")
}

func withoutValues(state, message string) string {
	what := "a statement"
	if strings.HasPrefix(state, "22") {
		what = "a value in a statement"
	}
	if why := opening.FindString(message); why != "" {
		what += ": " + why
	}
	return "the database refused " + what + " (SQLSTATE " + state + ")"
}

// rewordServer replaces an error of the server's that may hold a value. A RAISE
// may, whatever its SQLSTATE, so its place is given instead.
func rewordServer(err error) (_ string, changed bool) {
	var state, message, routine, where string
	switch err := err.(type) { //nolint:errorlint // The caller unwraps.
	case *pgconn.PgError:
		state, message, routine, where = err.Code, err.Message, err.Routine, err.Where
	case interface{ Get(field byte) string }: // lib/pq
		state, message, routine, where = err.Get('C'), err.Get('M'), err.Get('R'), err.Get('W')
	default:
		return "", false
	}
	if routine == "exec_stmt_raise" && !ours(state, message) {
		place, _, _ := strings.Cut(where, "\n")
		return withoutValues(state, "") + " in " + place, true
	}
	return withoutValues(state, message), mayQuote(state, message)
}

// serverTexts match the server's errors as pgx and lib/pq write them.
var serverTexts = [...]*regexp.Regexp{
	regexp.MustCompile(`(?s)\b(?:ERROR|FATAL): (.*) \(SQLSTATE (\w{5})\)`),
	regexp.MustCompile(`(?s)\bpq: (.*) \(([0-9A-Z]{5})\)`),
}

var stateText = regexp.MustCompile(`\((?:SQLSTATE )?([0-9A-Z]{2}[0-9P][0-9]{2})\)`)

// rewordServerText is rewordServer for an error that has lost its type. A value
// can look like the end of its message, so the match is the longest, and any
// state in it counts.
func rewordServerText(s string) string {
	for _, pattern := range serverTexts {
		s = pattern.ReplaceAllStringFunc(s, func(match string) string {
			parts := pattern.FindStringSubmatch(match)
			if mayQuote(parts[2], parts[1]) {
				return withoutValues(parts[2], parts[1])
			}
			for _, state := range stateText.FindAllStringSubmatch(match, -1) {
				if mayQuote(state[1], parts[1]) {
					return withoutValues(state[1], parts[1])
				}
			}
			return match
		})
	}
	return s
}
