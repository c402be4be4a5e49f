package webhook

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"time"

	"code.dny.dev/ssrf"

	"github.com/postern/postern/core"
)

// maxRetryAfter keeps one mistaken reply from pausing a lane for good.
const maxRetryAfter = time.Hour

// unavailable are the statuses that never use an attempt.
var unavailable = []int{
	http.StatusUnauthorized, http.StatusGone, http.StatusTooManyRequests,
	http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout,
}

// outcome classes a reply. No status says whether the event or the endpoint is at
// fault, so unless the user knows better, the relay is left to compare. It quotes
// nothing that the endpoint wrote, since a reply may echo the payload.
func outcome(host string, reply *http.Response, permanent []int, now time.Time) error {
	status := reply.StatusCode
	if status/100 == 2 {
		return nil
	}
	var hint string
	if status/100 == 3 {
		hint = "; redirects are not followed, so correct the URL"
	}
	f := &core.Failure{
		Kind: core.KindPlain,
		Code: "http_" + strconv.Itoa(status),
		Err:  fmt.Errorf("webhook: %s answered %d %s%s", host, status, http.StatusText(status), hint),
	}
	until := retryAfter(reply.Header.Get("Retry-After"), now)
	switch {
	case slices.Contains(permanent, status):
		f.Kind = core.KindPermanent
	// A 403 is a firewall's answer to one body, or with Retry-After a rate limit.
	case slices.Contains(unavailable, status), status == http.StatusForbidden && !until.IsZero():
		f.Kind, f.Until = core.KindUnavailable, until
	}
	return f
}

// retryAfter returns the zero time unless value asks for a wait.
func retryAfter(value string, now time.Time) time.Time {
	var seconds float64
	if date, err := http.ParseTime(value); err == nil {
		seconds = date.Sub(now).Seconds()
	} else {
		seconds, _ = strconv.ParseFloat(value, 64)
	}
	if seconds > 0 {
		return now.Add(time.Duration(min(seconds, maxRetryAfter.Seconds()) * float64(time.Second)))
	}
	return time.Time{}
}

// noReply classes a request that got no status. Once there is a connection the
// message itself may be the cause, so the error is plain, and the relay tells
// an outage from it by whether other keys fail too.
func noReply(host string, err error, connecting bool) error {
	if errors.Is(err, ssrf.ErrProhibitedIP) {
		return &core.Failure{Kind: core.KindUnavailable, Code: "refused_address",
			Err: fmt.Errorf("webhook: %s is not a public host, and TransportConfig.Allow does not list it: %w", host, quotable(err))}
	}
	f := &core.Failure{Kind: core.KindPlain, Code: "http_no_reply", Err: fmt.Errorf("webhook: no reply from %s: %w", host, quotable(err))}
	if connecting {
		f.Kind, f.Code = core.KindUnavailable, "http_unreachable"
	} else if errors.Is(err, context.DeadlineExceeded) {
		f.Code = "timeout"
	}
	return f
}

// quotable returns the part of err that is known to hold no secret. Other errors
// may quote the URL, or the bytes of a malformed reply.
func quotable(err error) error {
	if cause, ok := errors.AsType[*net.OpError](err); ok {
		return cause
	}
	if cause, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return cause
	}
	if cause, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return cause
	}
	for _, cause := range []error{context.DeadlineExceeded, context.Canceled} {
		if errors.Is(err, cause) {
			return cause
		}
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the connection was closed")
	}
	return fmt.Errorf("the exchange failed or the reply was not HTTP (%T)", err)
}
