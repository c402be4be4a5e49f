// Package story describes what is stored of an event's past, in the outbox and the
// inbox alike. The SQL function history_add writes it.
//
// An event that has not failed, been moved or been repaired has none. Nor is an event's present
// state part of it: an ending is added only once a repair has undone it.
package story

import "time"

// Step is one element of a history.
type Step struct {
	// What is [Operation], [Omitted], [Moved], "received", or a status in lower case.
	What string    `json:"what"`
	At   time.Time `json:"at"`
	// Operation is the one that the step is, or that discarded the event.
	Operation int64 `json:"operation"`
	// Count, if set, is how many failures or omitted steps this one stands for.
	Count int64 `json:"count"`
	// Until is the time of the last of those failures, and Code and Message are its error.
	// Varied says that others had another.
	Until   time.Time `json:"until"`
	Code    string    `json:"code"`
	Message string    `json:"message"`
	Varied  bool      `json:"varied"`
	// Waiting, which is not stored, says that no relay has carried the operation out yet.
	Waiting bool `json:"waiting"`
}

// IsFailure reports whether the step has an error.
func (s Step) IsFailure() bool { return s.What == "failed" || s.What == "dead" }

// The steps that are no status.
const (
	Operation = "operation"
	Omitted   = "omitted"
	// Moved is a timer's, to Until.
	Moved = "moved"
)

// HasMessageSQL is true of a history that erasure has work on.
func HasMessageSQL(history string) string {
	return `jsonb_path_exists(` + history + `, '$[*].message')`
}
