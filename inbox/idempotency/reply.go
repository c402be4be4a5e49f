package idempotency

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/postern/postern/internal/inboxdb"
)

// reply holds a handler's response back until its transaction has ended.
type reply struct {
	// outer is what outer handlers set, and live what the handler sees.
	outer, live http.Header
	// own is what the handler had changed when it set the status. A header that
	// it deleted has no values.
	own      http.Header
	status   int
	body     []byte
	tooLarge bool
}

func newReply(outer http.Header) *reply { return &reply{outer: outer, live: outer.Clone()} }

func (r *reply) Header() http.Header { return r.live }

func (r *reply) WriteHeader(status int) {
	if status < 100 || status > 999 { // net/http would panic only after the commit.
		panic(fmt.Sprintf("invalid WriteHeader code %d", status))
	}
	if r.status != 0 || status < http.StatusOK {
		return
	}
	r.status, r.own = status, r.live.Clone()
	for name, values := range r.outer {
		if own := r.own[name]; slices.Equal(own, values) {
			delete(r.own, name)
		} else {
			r.own[name] = own
		}
	}
}

func (r *reply) Write(p []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	if r.tooLarge = r.tooLarge || len(r.body)+len(p) > maxResponseBytes; r.tooLarge {
		return 0, errResponseTooLarge
	}
	r.body = append(r.body, p...)
	return len(p), nil
}

// stored leaves cookies out: they are credentials, and a replay could put an old
// session in place of a newer one.
func (r *reply) stored() inboxdb.Response {
	headers := maps.Clone(r.own)
	maps.DeleteFunc(headers, func(name string, _ []string) bool { return strings.EqualFold(name, "Set-Cookie") })
	return inboxdb.Response{Status: r.status, Headers: url.Values(headers).Encode(), Body: r.body}
}

func replay(stored *inboxdb.Response) (*reply, error) {
	headers, err := url.ParseQuery(stored.Headers)
	headers.Set("Idempotent-Replayed", "true")
	return &reply{status: cmp.Or(stored.Status, http.StatusOK), own: http.Header(headers), body: stored.Body}, err
}

func (r *reply) send(w http.ResponseWriter) {
	maps.Copy(w.Header(), r.own)
	w.WriteHeader(r.status)
	_, _ = w.Write(r.body) // A client that misses it sends the request again.
}

// problem is an answer of the middleware's own.
type problem struct {
	Status int    `json:"status"`
	Detail string `json:"detail"`
}

func (p *problem) Error() string { return p.Detail }

// send writes the problem in the form of RFC 9457.
func (p *problem) send(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/problem+json")
	if p.Status == http.StatusConflict || p.Status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	w.WriteHeader(p.Status)
	_ = json.NewEncoder(w).Encode(struct {
		Title string `json:"title"`
		*problem
	}{http.StatusText(p.Status), p})
}
