// Package redact takes the values out of errors that are logged or stored.
//
// Drivers, servers and parsers quote what they refuse, which may be a payload or
// a password. Their errors are known by their wording as well as by their type,
// since an error that was wrapped with %v has only that left.
package redact

import (
	"strings"

	"github.com/postern/postern/internal/text"
)

const (
	// maxBytes is the most text that is kept of an error.
	maxBytes = 2000
	// mark stands where something was left out.
	mark = "[redacted]"
)

// Text returns a non-nil error's text without values, fit to store and to log.
func Text(err error) (message string) {
	defer func() {
		if v := recover(); v != nil { // A nil pointer in an error, usually.
			message = text.Panic(v)
		}
	}()
	message = err.Error()
	for _, cause := range tree(nil, err) {
		if reworded, ok := rewordServer(cause); ok {
			message = strings.ReplaceAll(message, cause.Error(), reworded)
		}
	}
	return text.Storable(reword(message), maxBytes)
}

// Error returns an error that wraps err and reads as [Text], or nil for nil.
func Error(err error) error {
	if err == nil {
		return nil
	}
	return &redacted{Text(err), err}
}

type redacted struct {
	text  string
	cause error
}

func (e *redacted) Error() string { return e.text }
func (e *redacted) Unwrap() error { return e.cause }

// tree appends err and all that it wraps.
func tree(found []error, err error) []error {
	found = append(found, err)
	var causes []error
	switch err := err.(type) { //nolint:errorlint // This is the unwrapping.
	case interface{ Unwrap() error }:
		causes = []error{err.Unwrap()}
	case interface{ Unwrap() []error }:
		causes = err.Unwrap()
	}
	for _, cause := range causes {
		if cause != nil {
			found = tree(found, cause)
		}
	}
	return found
}
