package inbox

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/postern/postern/internal/text"
)

// A relay cannot call a consumer's own Decode, which may change all that a message is known by.
// So it parks such a consumer's messages under provisional ids, in the lines of their outbox
// keys, and the consumer names each when its turn comes.

// unreadMark begins a provisional id. That is a placeholder, and so is never batched.
const unreadMark = placeholderMark + "unread-"

func unreadID(m *Message, id string) string {
	return fmt.Sprintf("%s%d-%s", unreadMark, m.Receipt.Offset, strings.ReplaceAll(text.Storable(id, maxNameBytes/2), "#", ""))
}

func isUnread(id string) bool { return isPlaceholder(id) && strings.HasPrefix(id, unreadMark) }

// name gives a parked message its real name. If it keeps its place, the task is left to be
// tried again. It leaves its line if it proves to be a repeat of one that is not behind it, or
// to have another key.
func (r *run) name(ctx context.Context, t *task) error {
	var (
		named   *task
		outcome Outcome
		stays   bool
	)
	loading := r.store.Loading([]int64{t.parked})
	work := func(tx *transaction) error {
		if t.done = false; named == nil {
			loaded, err := loading.Read()
			if t.done = err == nil && loaded[0] == nil; t.done || err != nil {
				return err
			}
			stored := loaded[0]
			m, unreadable := unmarshalStored(stored.Envelope, stored.Body)
			if !isUnread(stored.ID) || unreadable != nil {
				t.arrival.ID = ""
				return nil //nolint:nilerr // Another instance has named it, or none can. A retry sees to both.
			}
			if named, t.attempts = r.newTask(t.claim, m), stored.Attempts; isUnavailable(named.undecodable) {
				return &handlerError{task: t, err: named.undecodable}
			}
		}
		taken, err := r.store.TakeUnread(tx, t.parked, t.arrival.ID)
		if t.done = err == nil && !taken; !taken {
			return err
		}
		if outcome, err = r.park(tx, named, held); err == nil {
			// Without a key, a repeat has no place to lose, and no lock keeps another instance from its row.
			same := outcome == Held || outcome == Duplicate && named.arrival.Key != ""
			stays, t.next, err = r.store.ReplaceUnread(tx, t.parked, named.arrival.Name, same)
		}
		return err
	}
	err := r.inTxAfter(ctx, &loading.Query, work)
	for errors.Is(err, errRerun) || refusesText(err) && named != nil && r.makeStorable(ctx, []*task{named}) {
		err = r.inTx(ctx, work)
	}
	switch {
	case err != nil:
		t.done, t.next = false, nil
	case t.done || outcome == "":
	case stays:
		t.arrival.Name, t.named = named.arrival.Name, true
	default:
		r.settle(ctx, named, outcome, nil)
		t.done, t.settled = true, true
		r.pollNow.Send()
	}
	return err
}
