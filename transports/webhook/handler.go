package webhook

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/text"
	"github.com/postern/postern/internal/wire"
)

const (
	defaultMaxBodyBytes = 8 << 20
	// defaultTimeout leaves a [Transport] time to hear the 503 before it gives up.
	defaultTimeout = 25 * time.Second
)

// HandlerConfig configures [NewHandler]. Secret is required, and Sources or
// Sender.
type HandlerConfig struct {
	// Secret is the sender's signing secret. To rotate, give both secrets,
	// separated by a space or a comma. Give each sender a handler of its own.
	Secret string
	// Sources are the sources that a [Transport] with this secret may send as.
	// Events are deduplicated by source, so a sender that could use another's
	// could pose as it, and suppress its events. Beside Sender, they are the
	// other sources that the consumer's own Decode may give its events.
	Sources []string
	// Tenants are the tenants that the sender's events may name. By default they
	// may name none. AnyTenant admits all, for a sender that serves every tenant.
	Tenants   []string
	AnyTenant bool
	// Sender admits any Standard Webhooks sender, and names it. Each event then
	// has this source and its webhook-id as id, and takes its type from the body.
	// By default only a [Transport] is admitted, which signs the whole event.
	Sender string
	// TrustHeaders lets such a sender use CloudEvents binary mode. Its ce-
	// headers are unsigned, so only TLS protects the type and the extensions.
	// The default refuses those requests. It needs Sender.
	TrustHeaders bool
	// MaxBodyBytes refuses a larger body with 413. The default is 8 MiB.
	MaxBodyBytes int
	// Timeout is how long a request waits for the inbox before it is answered
	// with 503. The default is 25 s.
	Timeout time.Duration
	// Logger is told of refused requests: at debug level if anyone could have
	// sent them. The default is slog.Default().
	Logger *slog.Logger
}

type handler struct {
	cfg      HandlerConfig
	secrets  secrets
	consumer *inbox.Consumer
}

// NewHandler returns a handler that passes signed webhooks to consumer, whose
// Run must be running. It answers 204 once the event's effect is committed, or
// the event is parked or known to be a duplicate.
func NewHandler(consumer *inbox.Consumer, cfg HandlerConfig) (http.Handler, error) {
	list, err := parseSecrets(cfg.Secret)
	switch {
	case err != nil:
	case len(list) == 0:
		err = secretError("is empty")
	case consumer == nil:
		err = errors.New("the consumer is nil")
	case cfg.TrustHeaders && cfg.Sender == "":
		err = errors.New("TrustHeaders needs Sender")
	case cfg.Sender == "" && len(cfg.Sources) == 0:
		err = errors.New("set either HandlerConfig.Sources, to the Source of a Postern sender, or Sender, to a name for any other; " +
			"if its events have tenants, set Tenants or AnyTenant too")
	case cfg.Sender == "" && slices.Contains(cfg.Sources, "") || slices.Contains(cfg.Tenants, ""):
		err = errors.New("HandlerConfig.Sources or Tenants holds an empty name")
	case cfg.AnyTenant && len(cfg.Tenants) > 0:
		err = errors.New("both HandlerConfig.Tenants and AnyTenant are set; choose one")
	case cfg.MaxBodyBytes < 0:
		err = fmt.Errorf("HandlerConfig.MaxBodyBytes is %d; it must not be negative", cfg.MaxBodyBytes)
	case cfg.Timeout < 0:
		err = fmt.Errorf("HandlerConfig.Timeout is %s; it must not be negative", cfg.Timeout)
	}
	names := slices.Concat(cfg.Sources, cfg.Tenants, []string{cfg.Sender})
	if err := cmp.Or(err, text.CheckEnds("HandlerConfig: the name", names...)); err != nil {
		return nil, fmt.Errorf("webhook: %w", err)
	}
	cfg.Sources, cfg.Tenants = slices.Clone(cfg.Sources), slices.Clone(cfg.Tenants)
	if cfg.Sender != "" {
		cfg.Sources = append(cfg.Sources, cfg.Sender)
	}
	cfg.MaxBodyBytes = cmp.Or(cfg.MaxBodyBytes, defaultMaxBodyBytes)
	cfg.Timeout = cmp.Or(cfg.Timeout, defaultTimeout)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default()).With("consumer", consumer.Name())
	return &handler{cfg: cfg, secrets: list, consumer: consumer}, nil
}

// refusal is an answer other than 204. Its reason quotes nothing of the request.
type refusal struct {
	status int
	reason string
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	level := slog.LevelDebug
	body, signer, refused := h.authenticate(w, r)
	if refused == nil {
		level, refused = slog.LevelWarn, h.receive(w, r, body, signer)
	}
	if refused != nil {
		h.cfg.Logger.Log(r.Context(), level, "webhook: request refused", "status", refused.status, "reason", refused.reason)
		http.Error(w, refused.reason, refused.status)
		return
	}
	w.WriteHeader(http.StatusNoContent)
}

func (h *handler) authenticate(w http.ResponseWriter, r *http.Request) ([]byte, secret, *refusal) {
	id, limit := r.Header.Get(headerID), int64(h.cfg.MaxBodyBytes)
	switch {
	case r.Method != http.MethodPost:
		w.Header().Set("Allow", http.MethodPost)
		return nil, secret{}, &refusal{http.StatusMethodNotAllowed, "only POST is allowed"}
	case id == "" || r.Header.Get(headerTimestamp) == "" || r.Header.Get(headerSignature) == "":
		return nil, secret{}, &refusal{http.StatusUnauthorized, "webhook-id, webhook-timestamp or webhook-signature is missing"}
	case strings.Contains(id, "."): // It could move the start of the signed body.
		return nil, secret{}, &refusal{http.StatusBadRequest, "webhook-id must not hold a dot"}
	case r.ContentLength > limit:
		return nil, secret{}, tooLarge(limit)
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, secret{}, tooLarge(limit)
	} else if err != nil { // Not 400, which some senders take as final.
		return nil, secret{}, &refusal{http.StatusRequestTimeout, "the body did not arrive whole"}
	}
	signer, err := h.secrets.verify(r.Header, body)
	if err != nil {
		return nil, secret{}, &refusal{http.StatusUnauthorized, err.Error()}
	}
	return body, signer, nil
}

func tooLarge(limit int64) *refusal {
	return &refusal{http.StatusRequestEntityTooLarge, fmt.Sprintf("the body is over %d bytes", limit)}
}

// admit judges the event as the inbox will read it, so that no header or envelope
// can say one thing here and another there.
func (h *handler) admit(m inbox.Message) *refusal {
	e, err := h.consumer.Decode(m) // The inbox parks a bad event under what could be read of it.
	if err != nil && core.Classify(err).Kind == core.KindUnavailable {
		return &refusal{http.StatusServiceUnavailable, "the event cannot be decoded for now"}
	}
	if e.ID == "" { // It would be parked, and may be retried with another Decode.
		e, _ = inbox.Decode(m)
	}
	switch {
	case !slices.Contains(h.cfg.Sources, e.Source):
		return &refusal{http.StatusForbidden, "the event's source, as the receiver decodes it, is not among its Sources"}
	case e.Tenant != "" && !h.cfg.AnyTenant && !slices.Contains(h.cfg.Tenants, e.Tenant):
		return &refusal{http.StatusForbidden, "the event's tenant is not among the receiver's Tenants"}
	}
	return nil
}

func (h *handler) receive(w http.ResponseWriter, r *http.Request, body []byte, signer secret) *refusal {
	m, alias, refused := h.message(r.Header, body, signer)
	if refused == nil {
		refused = h.admit(m)
	}
	if refused != nil {
		return refused
	}
	ctx, cancel := context.WithTimeout(r.Context(), h.cfg.Timeout)
	defer cancel()
	if alias != nil {
		ctx = wire.WithAlias(ctx, *alias)
	}
	_, err := h.consumer.Handle(ctx, m)
	if err == nil {
		return nil
	}
	w.Header().Set("Retry-After", "1")
	if errors.Is(err, inbox.ErrNotRunning) {
		return &refusal{http.StatusServiceUnavailable, "the consumer is not running"}
	}
	return &refusal{http.StatusServiceUnavailable, "the event was not handled in time"}
}
