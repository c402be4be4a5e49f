package idempotency

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"

	"github.com/postern/postern/internal/text"
)

// The draft makes the key a quoted string; most clients send it bare. A bare one
// has no comma, which is how proxies join repeated headers.
var (
	quotedKey = regexp.MustCompile(`^"(?:[ !#-\[\]-~]|\\["\\])+"$`)
	bareKey   = regexp.MustCompile(`^[!#-+\--~]+$`)
	unescape  = strings.NewReplacer(`\"`, `"`, `\\`, `\`)
)

// command reads a request, and leaves its body for the handler to read again.
// The command has no Key if the header is optional and absent.
func (m *middleware[Tx]) command(w http.ResponseWriter, r *http.Request) (Command, error) {
	c := Command{Scope: m.Scope(r), Type: text.Storable(r.Method+" "+r.URL.EscapedPath(), maxNameBytes)}
	if text.Trim(c.Scope) == "" {
		return c, &problem{http.StatusUnauthorized, "The caller is not authenticated."}
	}
	if m.Tenant != nil {
		c.Tenant = m.Tenant(r)
	}
	if err := cmp.Or(text.Check("the result of Scope", c.Scope, maxNameBytes), text.Check("the result of Tenant", c.Tenant, maxNameBytes)); err != nil {
		return c, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	if r.MultipartForm != nil && len(r.MultipartForm.File) > 0 {
		return c, fmt.Errorf("%w: an outer handler has read the uploaded files, so repeats cannot be compared", ErrInvalid)
	}
	var err error
	if values := r.Header.Values("Idempotency-Key"); len(values) > 0 || !m.KeyOptional {
		if c.Key, err = parseKey(values); err != nil {
			return c, err
		}
	}

	// An outer handler may have cut a prefix from r.URL, but not from RequestURI.
	var request bytes.Buffer
	fmt.Fprintf(&request, "%s %q %q\n", r.Method, r.RequestURI, r.URL.RequestURI())
	start := request.Len()
	if r.Body != nil {
		_, err = request.ReadFrom(http.MaxBytesReader(w, r.Body, m.MaxBodyBytes))
	}
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return c, &problem{http.StatusRequestEntityTooLarge, fmt.Sprintf("The body is over the limit of %d bytes.", tooLarge.Limit)}
	} else if err != nil {
		return c, &problem{http.StatusBadRequest, "The body could not be read."}
	}
	r.Body = io.NopCloser(bytes.NewReader(request.Bytes()[start:]))
	// ParseForm in an outer handler leaves the body empty and its fields here.
	request.WriteString(r.PostForm.Encode())
	c.Request = request.Bytes()
	return c, nil
}

func parseKey(values []string) (string, error) {
	if len(values) != 1 {
		return "", &problem{http.StatusBadRequest, "This request needs exactly one Idempotency-Key header."}
	}
	key := strings.Trim(values[0], " \t")
	switch {
	case quotedKey.MatchString(key):
		key = unescape.Replace(key[1 : len(key)-1])
	case !bareKey.MatchString(key):
		key = ""
	}
	if key == "" || len(key) > maxNameBytes {
		return "", &problem{http.StatusBadRequest, "Idempotency-Key must be 1 to 255 printable ASCII characters, quoted if they include a space, comma or quote."}
	}
	return key, nil
}
