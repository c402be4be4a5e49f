package core

import "context"

// Retention says how long settled rows are kept.
type Retention struct{}

// retain runs until ctx ends.
func (*Relay) retain(context.Context) {}
