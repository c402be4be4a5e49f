package main

import (
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"github.com/postern/postern/internal/text"
)

var variable = regexp.MustCompile(`\$\{(\w+)\}`)

// expand replaces each ${NAME} in a URL with an environment variable, which
// keeps secrets out of the process list. A value that stands for a user, a
// password or a parameter is percent-encoded, so it may hold any character.
func (a *app) expand(template string) (string, error) {
	var out strings.Builder
	_, rest, _ := strings.Cut(template, "://")
	hostStart := len(template) - len(rest)
	authority, _, _ := strings.Cut(rest, "/")
	userinfoEnd := hostStart + strings.LastIndex(authority, "@")
	done := 0
	for _, at := range variable.FindAllStringSubmatchIndex(template, -1) {
		name := template[at[2]:at[3]]
		inUserinfo := at[0] >= hostStart && at[0] < userinfoEnd
		// A password may well end in a space.
		value := strings.TrimFunc(a.getenv(name), func(r rune) bool { return text.Invisible(r) && (r != ' ' || !inUserinfo) })
		if value == "" {
			return "", fmt.Errorf("the environment variable %s is not set", name)
		}
		if inUserinfo || strings.ContainsAny(template[:at[0]], "?#") {
			value = strings.ReplaceAll(url.QueryEscape(value), "+", "%20")
		}
		out.WriteString(template[done:at[0]] + value)
		done = at[1]
	}
	return text.Trim(out.String() + template[done:]), nil
}
