package webhook

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strings"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/endpoint"
	"github.com/postern/postern/internal/text"
)

// Endpoint is where a message goes. Only URL is required.
type Endpoint struct {
	// URL starts with http:// or https://. A user name and password in it are
	// sent as basic authentication. Errors name only its host.
	URL string
	// Secret signs each request. It is "whsec_" and at least 24 random bytes in
	// base64. To rotate, give both secrets, separated by a space or a comma.
	// The default sends no signature.
	Secret string
	// Header is added to each request, and wins over [TransportConfig.Header].
	Header http.Header
}

// ErrNoEndpoint is what [TransportConfig.Endpoint] returns, wrapped or not, for a
// message that has nowhere to go. The event is DEAD, with the code "no_endpoint",
// and holds its key until an operator retries or discards it.
var ErrNoEndpoint = errors.New("webhook: the message has no endpoint")

// Validate says what is wrong with the form of e, for whoever is typing it. It
// quotes no secret, and neither resolves nor dials the host.
func (e Endpoint) Validate() error {
	_, err := e.parse(nil)
	return err
}

// target is an endpoint that is ready for requests.
type target struct {
	url     *url.URL
	header  http.Header
	secrets secrets
}

// parse gives the target those of the common headers that e does not set.
func (e Endpoint) parse(common http.Header) (t target, err error) {
	if t.url, err = endpoint.Parse(e.URL, "http", "https"); err != nil {
		return t, err
	}
	if t.secrets, err = parseSecrets(e.Secret); err != nil {
		return t, err
	}
	own, err := parseHeader(e.Header)
	if err != nil {
		return t, fmt.Errorf("in Header: %w", err)
	}
	if user := t.url.User; user != nil {
		if own.Get("Authorization") != "" {
			return t, errors.New("URL has a user name and Header has Authorization; choose one")
		}
		password, _ := user.Password()
		(&http.Request{Header: own}).SetBasicAuth(user.Username(), password)
		t.url.User = nil
	}
	t.header = http.Header{}
	maps.Copy(t.header, common)
	maps.Copy(t.header, own)
	if t.header.Get("User-Agent") == "" {
		t.header.Set("User-Agent", "Postern")
	}
	return t, nil
}

func parseHeader(given http.Header) (http.Header, error) {
	header := http.Header{}
	for name, values := range given {
		for _, value := range values {
			value = strings.TrimSpace(value)
			if isAttribute(name) {
				return nil, fmt.Errorf("%q would replace an attribute of the event", name)
			}
			if err := checkHeader(name, value); err != nil {
				return nil, err
			}
			header.Add(name, value)
		}
	}
	return header, nil
}

// finder returns a message's target, or else the message's outcome.
type finder func(context.Context, *core.Message) (target, error)

func fixedFinder(cfg *TransportConfig) (finder, error) {
	t, err := Endpoint{URL: cfg.URL, Secret: cfg.Secret, Header: cfg.Header}.parse(nil)
	switch {
	case err != nil:
		return nil, err
	case t.url.Fragment != "":
		return nil, errors.New(`URL has a part after "#", which is never sent; the stand-alone relay's options there are Secret, Header and Concurrency here`)
	case cfg.TLS != nil && t.url.Scheme != "https":
		return nil, errors.New("TLS is set, but URL does not start with https://")
	}
	return func(context.Context, *core.Message) (target, error) { return t, nil }, nil
}

// lookupFinder keeps nothing, so a changed endpoint counts from the next try.
func lookupFinder(cfg *TransportConfig) (finder, error) {
	common, err := parseHeader(cfg.Header)
	if err != nil {
		return nil, fmt.Errorf("in Header: %w", err)
	}
	return func(ctx context.Context, m *core.Message) (t target, err error) {
		defer func() {
			if v := recover(); v != nil {
				err = lookupFailure(errors.New(text.Panic(v)))
			}
		}()
		e, err := cfg.Endpoint(ctx, m)
		if err != nil {
			return t, lookupFailure(err)
		}
		if t, err = e.parse(common); err != nil {
			return t, &core.Failure{Kind: core.KindUnavailable, Code: "bad_endpoint", Err: fmt.Errorf("webhook: bad endpoint: %w", err)}
		}
		return t, nil
	}, nil
}

func lookupFailure(err error) error {
	if _, classed := errors.AsType[*core.Failure](err); classed {
		return err
	}
	if errors.Is(err, ErrNoEndpoint) {
		return &core.Failure{Kind: core.KindPermanent, Code: "no_endpoint", Err: err}
	}
	return &core.Failure{Kind: core.KindUnavailable, Code: "endpoint_lookup", Err: fmt.Errorf("webhook: look up the endpoint: %w", err)}
}
