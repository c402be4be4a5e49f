package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/text"
)

// timerStore is a [Store] that keeps timers itself too.
type timerStore interface {
	Store
	Cancel(id string) (bool, error)
	Reschedule(id string, at time.Time) (bool, error)
}

// Cancel cancels the delayed event with this ID in tx, on all of its routes or on none.
//
// The answer is exact. True means that the event will never be sent, once tx commits;
// cancelling again is true again. False means that a relay has taken it up, so that it
// has been or will be sent, or that no delayed event has the ID. The ID stays taken.
//
// Until tx ends the event is locked like a row that tx has updated, which delays no other.
// An ID that no event could have is [ErrInvalid], and leaves tx usable.
func (w *Writer) Cancel(ctx context.Context, tx Tx, id string) (bool, error) {
	cancelled, err := false, checkTimer(tx, id, nil)
	if store, ok := tx.(timerStore); ok && err == nil {
		cancelled, err = store.Cancel(id)
	} else if err == nil {
		cancelled, err = w.timers.Cancel(ctx, tx, id)
	}
	return cancelled, timerFailed("cancel", id, err)
}

// Reschedule gives the delayed event with this ID a new AvailableAt in tx, earlier or
// later, on all of its routes or on none. A time in the past means now. Its ExpiresAt stays,
// so a time that is not before that is [ErrInvalid], and leaves tx usable.
//
// True means that the event will not be sent before then, once tx commits. False is as
// for [Writer.Cancel], or means that the event has been cancelled, discarded or has expired.
func (w *Writer) Reschedule(ctx context.Context, tx Tx, id string, at time.Time) (bool, error) {
	invalid := checkTime("the time", at)
	if at.IsZero() {
		invalid = errors.New("the time is zero; for at once, pass time.Now()")
	}
	moved, err := false, checkTimer(tx, id, invalid)
	if store, ok := tx.(timerStore); ok && err == nil {
		moved, err = store.Reschedule(id, at)
	} else if err == nil {
		moved, err = w.timers.Reschedule(ctx, tx, id, at)
	}
	if errors.Is(err, outboxdb.ErrPastExpiry) {
		err = fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return moved, timerFailed("reschedule", id, err)
}

// checkTimer refuses a call before it can abort tx. invalid is what else is wrong with it.
func checkTimer(tx Tx, id string, invalid error) error {
	if tx == nil {
		return errors.New("the transaction is nil")
	}
	if id == "" {
		invalid = errors.New("the ID is empty")
	}
	if invalid = cmp.Or(text.Check("the ID", id, maxNameBytes), invalid); invalid != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, invalid)
	}
	return nil
}

func timerFailed(action, id string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("postern: %s %q: %w", action, text.Storable(id, 128), err)
}
