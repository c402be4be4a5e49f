package redact

import (
	"regexp"
	"strings"
)

// quoted matches a string as %q writes it.
const quoted = `"(?:[^"\\]|\\.)*"`

// rule replaces a library's wording with the part of it that holds no value.
// Where nothing marks the end of the value, it takes the rest of the text.
type rule struct {
	wording *regexp.Regexp
	keep    string
}

func newRule(wording, keep string) rule { return rule{regexp.MustCompile(`(?s)` + wording), keep} }

var rules = [...]rule{
	// pgx.
	newRule(`unable to encode .*( into (?:text|binary) format for [^()]* \(OID \d+\)).*`, `unable to encode `+mark+`$1`),
	newRule(`(tried to encode |convert field \d+ failed: ).*`, `${1}`+mark),
	// database/sql and lib/pq.
	newRule(`(converting driver\.Value type \S+) \(`+quoted+`\)`, `$1`),
	newRule(`(sql/driver: |pq: (?:could not parse|parsing array|unable to parse array)|invalid bytea sequence).*`, `$1 `+mark),
	// GORM.
	newRule(`(failed to set (?:value|string)) .*( to (?:time\.Time )?field \w+).*`, `$1 `+mark+`$2`),
	newRule(`(unsupported data type:|unsupported select args|failed to assign association|failed to unmarshal (?:JSONB|gob) value:|invalid field type) .*`, `$1 `+mark),
	// A handler may use a second database, or decode with protobuf's JSON.
	newRule(`\b(Error \d{4}(?: \(\w{5}\))?: (?:Duplicate entry|Incorrect \w+ value|Truncated incorrect|You have an error in your SQL syntax)).*`, `$1 `+mark),
	newRule(`(proto:.\(line \d+:\d+\): (?:invalid value for \w+ field \w+)?).*`, `${1} `+mark),
	// encoding/json and JSON Schema.
	newRule(`(json: cannot unmarshal number) .*?( into Go )`, `$1$2`),
	newRule(`(json: unknown field|json: invalid [^"]*trying to unmarshal|json: invalid number literal) `+quoted, `$1 `+mark),
	newRule(`(invalid character) '(?:[^'\\]|\\.[^']*)'`, `$1`),
	newRule(`(jsonschema validation failed|jsonschema: ).*`, `$1 `+mark),
	// Parsers of the standard library.
	newRule(`(strconv\.\w+: parsing|time: invalid duration|time: missing unit in duration|math/big: cannot unmarshal) `+quoted, `$1 `+mark),
	newRule(`(time: unknown unit) `+quoted+` in duration `+quoted, `$1`),
	newRule(`(parsing time) `+quoted+`( as `+quoted+`)?(?:: cannot parse `+quoted+` as `+quoted+`|(: extra text): `+quoted+`)?`, `$1 `+mark+`$2$3`),
	newRule(`((?:ParseAddr|ParsePrefix)\()".*`, `${1}`+mark+`)`),
	// URLs. One that does not parse has no known parts, and any path or query may hold a token.
	newRule(`\b(parse) `+quoted+`: (?:(invalid port|invalid URL escape|invalid character) `+quoted+`)?`, `$1 `+mark+`: $2`),
	newRule("(cannot parse) `.*", `$1 the connection string`),
	newRule(`(://)[^\s"]*@`, `$1`),
	newRule(`\b((?:Get|Head|Post|Put|Patch|Delete) "\w+://[^/?#"]*)(?:[^"\\]|\\.)*"`, `$1"`),
	newRule(`(://[^\s"?]*\?)[^\s"]+`, `${1}`+mark),
	newRule(`(?i)(password=)(?:'(?:[^'\\]|\\.)*'|\S+)`, `${1}`+mark),
}

var (
	// conversion begins a driver's error about an argument or a column. The rest
	// comes from a codec, a Scanner or a Valuer, which may say anything.
	conversion = regexp.MustCompile(`(?s)(failed to encode args\[\d+\]|can't scan into dest\[\d+\](?: \(col: .*?\))?|` +
		`sql: Scan error on column index \d+, name ` + quoted + `|sql: converting argument .*? type): (.*)`)
	// harmless matches such a rest that names only types.
	harmless = regexp.MustCompile(`^(?:unable to encode \[redacted\] into .*|cannot scan NULL into \S+|` +
		`cannot scan \S+ \(OID \d+\) in \w+ format into \S+|converting NULL to \w+ is unsupported|` +
		`converting driver\.Value type \S+ to a \w+: [a-z ]+|unsupported Scan, storing driver\.Value type \S+ into type \S+|` +
		`unsupported type \S+, a [a-z0-9 ]+)$`)
)

// reword applies all that is known of libraries' wording.
func reword(s string) string {
	s = rewordServerText(s)
	for _, r := range rules {
		s = r.wording.ReplaceAllString(s, r.keep)
	}
	return cutConversions(s)
}

func cutConversions(s string) string {
	at := conversion.FindStringSubmatchIndex(s)
	if at == nil {
		return s
	}
	line, _, _ := strings.Cut(s[at[4]:], "\n") // errors.Join puts the next error on the next.
	if !harmless.MatchString(line) {
		return s[:at[4]] + mark
	}
	end := at[4] + len(line)
	return s[:end] + cutConversions(s[end:])
}
