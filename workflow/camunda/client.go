package camunda

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/endpoint"
	"github.com/postern/postern/workflow"
)

const (
	maxReplyBytes = 1 << 20
	// idleTimeout is shorter than servers commonly allow, because a connection
	// that the server closes under a new call leaves that call in doubt.
	idleTimeout = 4 * time.Second
)

// Config configures an [Engine].
type Config struct {
	// URL is the root of the REST API, such as "https://host/engine-rest". A
	// user and password in it are sent as basic authentication. It is required.
	URL string
	// Client makes the calls; give it a RoundTripper that adds a bearer token or
	// a client certificate. It must not resend a request, since the engine would
	// carry out both. Redirects are never followed.
	Client *http.Client
}

// Engine is a Camunda 7 engine. It is safe for concurrent use.
type Engine struct {
	root   string
	user   *url.Userinfo
	client http.Client
}

// New returns an Engine, without connecting yet.
func New(cfg Config) (*Engine, error) {
	u, err := endpoint.Parse(cfg.URL, "http", "https")
	if err == nil && (u.RawQuery != "" || u.Fragment != "") {
		err = errors.New("URL must not have a query or fragment")
	}
	if err != nil {
		return nil, fmt.Errorf("postern: camunda: %w", err)
	}
	e := &Engine{user: u.User}
	u.User, u.ForceQuery = nil, false
	e.root = strings.TrimRight(u.String(), "/")
	if cfg.Client != nil {
		e.client = *cfg.Client
	} else {
		// The standard two idle connections would make most calls dial.
		e.client.Transport = &http.Transport{Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: 100, IdleConnTimeout: idleTimeout}
	}
	e.client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return e, nil
}

func (e *Engine) post(ctx context.Context, path string, request, reply any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return workflow.Ended(core.Permanent(fmt.Errorf("camunda: encode the request: %w", err)))
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, e.root+path, bytes.NewReader(body))
	if err != nil {
		return workflow.Ended(fmt.Errorf("camunda: %w", err))
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Accept", "application/json")
	if e.user != nil {
		password, _ := e.user.Password()
		req.SetBasicAuth(e.user.Username(), password)
	}
	resp, err := e.client.Do(req)
	if err != nil {
		return unanswered(err)
	}
	defer resp.Body.Close()
	body, err = io.ReadAll(io.LimitReader(resp.Body, maxReplyBytes))
	switch {
	case err != nil:
		return unanswered(err)
	case resp.StatusCode != http.StatusOK:
		return refused(path, resp.StatusCode, body)
	case json.Unmarshal(body, reply) != nil:
		return errBadReply
	}
	return nil
}
