package camunda

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"strings"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/text"
	"github.com/postern/postern/workflow"
)

// The engine's built-in exception codes.
const (
	codeOptimisticLock = 1
	codeDeadlock       = 10000
)

var (
	errBadReply = failure(core.KindUnavailable, "bad_reply", errors.New("the reply is not the engine's; check the URL"))
	engineCode  = regexp.MustCompile(`ENGINE-\d{5}`)
)

func failure(kind core.FailureKind, code string, err error) error {
	return &core.Failure{Kind: kind, Code: code, Err: fmt.Errorf("camunda: %w", err)}
}

// unanswered classifies a call that got no whole reply.
func unanswered(err error) error {
	op, _ := errors.AsType[*net.OpError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case untrusted || op != nil && op.Op == "dial":
		return workflow.Ended(failure(core.KindUnavailable, "engine_unreachable", err))
	case errors.Is(err, context.DeadlineExceeded):
		// The command itself may be what is slow.
		return failure(core.KindPlain, "timeout", err)
	}
	return failure(core.KindUnavailable, "engine_unreachable", err)
}

// refused classifies a reply other than 200. The engine's own message may quote
// a variable, so only its type and code are kept.
func refused(path string, status int, body []byte) error {
	var exception struct {
		Type, Message string
		Code          int
	}
	// Any other reply is from a server in front of the engine.
	if json.Unmarshal(body, &exception) != nil || !strings.HasSuffix(exception.Type, "Exception") {
		exception.Type = ""
	}
	engineID := engineCode.FindString(exception.Message)
	unmatched := path == messagePath && status == http.StatusBadRequest && exception.Type == "RestException"

	// A step that throws, or a missing process or permission, may fail every command alike.
	kind, code, advice := core.KindPlain, fmt.Sprint("http_", status), "see the engine's log"
	switch {
	case status == http.StatusUnauthorized:
		kind, advice = core.KindUnavailable, "check the credentials"
	case status == http.StatusBadRequest && exception.Type == "", status == http.StatusRequestEntityTooLarge:
		advice = "a server in front of the engine refused the request"
	case exception.Type == "" || exception.Type == "NotFoundException" || status == http.StatusTooManyRequests ||
		status > http.StatusInternalServerError:
		kind, advice = core.KindUnavailable, "the engine is not serving at this URL"
	case unmatched && (engineID == "ENGINE-13030" || engineID == "ENGINE-13031"):
		kind, code, advice = core.KindPermanent, "ambiguous_message", "more than one execution or definition waits for the message"
	case unmatched:
		return fmt.Errorf("camunda: %w", workflow.ErrNotWaiting)
	case exception.Code == codeOptimisticLock || exception.Code == codeDeadlock:
		kind, code, advice = core.KindRetryable, "conflict", "another transaction changed the instance"
	case exception.Type == "ProcessEnginePersistenceException":
		// Either the engine's database is down, or it refuses this command.
	case status == http.StatusNotFound:
		code, advice = "not_deployed", "deploy the process, for the command's tenant if it has one"
	case status == http.StatusForbidden:
		advice = "the engine's user lacks a permission"
	case strings.Contains(exception.Message, "Unsupported value type"):
		code, advice = "unsupported_type", "Json and Object need the Spin plugin"
	case status == http.StatusBadRequest && exception.Type == "InvalidRequestException":
		kind, code, advice = core.KindPermanent, "invalid_command", "check the variables"
	}

	reply := strings.TrimSpace(fmt.Sprint(status, " ", text.Storable(exception.Type, 64), " ", engineID))
	err := failure(kind, code, fmt.Errorf("%s: %s", reply, advice))
	// A gateway may give up on a call that the engine is still running.
	if status == http.StatusRequestTimeout || status > http.StatusInternalServerError ||
		status == http.StatusInternalServerError && exception.Type == "" {
		return err
	}
	return workflow.Ended(err)
}
