package ops

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// Errors that match one of these say nothing secret, and can be shown to
// whoever made the request.
var (
	// ErrInvalid means that a request is wrong whatever the database holds.
	ErrInvalid = errors.New("invalid request")
	// ErrNotFound means that a route, consumer, event or operation does not exist.
	ErrNotFound = errors.New("not found")
	// ErrRefused means that a change does not apply to things as they are.
	ErrRefused = errors.New("refused")
	// ErrUnconfirmed means that a change by filter was not confirmed.
	ErrUnconfirmed = errors.New("not confirmed")
)

// kindError matches one of the sentinels without adding its words.
type kindError struct {
	kind error
	text string
}

func (e kindError) Error() string { return e.text }
func (e kindError) Unwrap() error { return e.kind }

func errorf(kind error, format string, args ...any) error {
	return kindError{kind, fmt.Sprintf(format, args...)}
}

// callError is the error of one of a [Client]'s methods.
type callError struct {
	action string
	cause  error
}

func (e callError) Error() string { return "postern: " + e.action + ": " + e.cause.Error() }
func (e callError) Unwrap() error { return e.cause }

func wrap(action string, err error) error {
	if err == nil {
		return nil
	}
	return callError{action, err}
}

// Message returns an error's text for the person who made the request: without the
// names of the library and of the call.
func Message(err error) string {
	message := err.Error()
	for call, ok := errors.AsType[callError](err); ok; call, ok = errors.AsType[callError](call.cause) {
		message = strings.Replace(message, call.Error(), call.cause.Error(), 1)
	}
	return strings.TrimPrefix(message, "postern: ")
}

// unknown reports a name that does not exist, beside those that do.
func unknown(what, name string, known []string) error {
	if len(known) == 0 {
		return errorf(ErrNotFound, "there is no %s %q, nor any other", what, name)
	}
	return errorf(ErrNotFound, "there is no %s %q; the %ss are %s", what, name, what, quoted(known))
}

func quoted(names []string) string {
	const most = 50
	var list []string
	for _, name := range names[:min(len(names), most)] {
		list = append(list, strconv.Quote(name))
	}
	if len(names) > most {
		list = append(list, fmt.Sprintf("and %d more", len(names)-most))
	}
	return strings.Join(list, ", ")
}
