// Package endpoint parses addresses that may hold secrets.
package endpoint

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/postern/postern/internal/text"
)

const escapeHint = `percent-encode any of "@/?#%" in a user name or password`

// Parse parses a URL that has a host and one of the given schemes. Unlike those
// of [url.Parse], its errors quote no part of the URL.
func Parse(raw string, schemes ...string) (*url.URL, error) {
	raw = text.Trim(raw)
	if raw == "" {
		return nil, errors.New("URL is empty")
	}
	u, err := url.Parse(raw)
	switch {
	case err != nil:
		return nil, errors.New("URL is malformed; " + escapeHint)
	case !slices.Contains(schemes, u.Scheme):
		return nil, fmt.Errorf("URL must start with %s://", strings.Join(schemes, ":// or "))
	case u.Hostname() == "":
		return nil, errors.New("URL has no host")
	case mayBeCutPassword(raw):
		return nil, errors.New(`URL has "@" after its host; write it as %40, and ` + escapeHint)
	}
	return u, nil
}

// mayBeCutPassword spots "user:12/34@host", which parses, with the start of the
// password as a port that errors would then quote.
func mayBeCutPassword(raw string) bool {
	_, rest, _ := strings.Cut(raw, "://")
	end := strings.IndexAny(rest, "/?#")
	return end >= 0 && strings.Contains(rest[:end], ":") && strings.Contains(rest[end:], "@")
}
