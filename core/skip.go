package core

import "errors"

// IsSkip reports whether err is [ErrSkip] and nothing else. It may be wrapped,
// but one that is joined to another error, or marked as a [Failure], is a failure.
func IsSkip(err error) bool {
	var causes []error
	switch e := err.(type) { //nolint:errorlint // Each step of the unwrapping counts.
	case nil, *Failure:
		return false
	case interface{ Unwrap() []error }:
		causes = e.Unwrap()
	case interface{ WrappedErrors() []error }: // Lists that are older than errors.Join.
		causes = e.WrappedErrors()
	case interface{ Unwrap() error }:
		causes = []error{e.Unwrap()}
	}
	for _, cause := range causes {
		if cause != nil && !IsSkip(cause) {
			return false
		}
	}
	return errors.Is(err, ErrSkip)
}
