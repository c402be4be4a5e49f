package rabbitmq

import (
	"errors"
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/postern/postern/core"
)

// The values of last_error_code.
const (
	codeUnroutable  = "amqp_unroutable"
	codeNack        = "amqp_nack"
	codeNoExchange  = "amqp_no_exchange"
	codeForbidden   = "amqp_access_refused"
	codeRefused     = "amqp_refused"
	codeTooLarge    = "amqp_too_large"
	codeInvalid     = "amqp_invalid_message"
	codeBlocked     = "amqp_blocked"
	codeUnreachable = "amqp_unreachable"
)

func failure(kind core.FailureKind, code string, err error) error {
	return &core.Failure{Kind: kind, Code: code, Err: fmt.Errorf("rabbitmq: %w", err)}
}

// scope is what an error that interrupted a whole send is about.
type scope int

const (
	ofBroker scope = iota
	ofExchange
	ofMessage
)

// diagnose returns what err is about, and the outcome for messages that it is
// known to concern.
func diagnose(err error) (scope, core.FailureKind, string) {
	if errors.Is(err, errBlocked) {
		return ofBroker, core.KindUnavailable, codeBlocked
	}
	exception, ok := errors.AsType[channelException](err)
	switch {
	case !ok:
		return ofBroker, core.KindUnavailable, codeUnreachable
	case exception.Code == amqp.NotFound:
		return ofExchange, core.KindUnavailable, codeNoExchange
	case exception.Code == amqp.AccessRefused && strings.Contains(exception.Reason, "access to topic"):
		return ofMessage, core.KindPlain, codeForbidden
	case exception.Code == amqp.AccessRefused:
		return ofExchange, core.KindUnavailable, codeForbidden
	case exception.Code == amqp.ContentTooLarge, strings.Contains(exception.Reason, "message size"):
		return ofMessage, core.KindPermanent, codeTooLarge
	default:
		return ofMessage, core.KindPlain, codeRefused
	}
}

// channelException is the broker's answer to a publish that it will not take.
// It closes the channel, and does not say which publish it means.
type channelException struct {
	Code   int
	Reason string
}

func (e channelException) Error() string { return fmt.Sprintf("%d %s", e.Code, e.Reason) }
