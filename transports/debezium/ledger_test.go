package debezium

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/cursor"
	"github.com/postern/postern/internal/outboxdb"
)

func TestLedgerTrustsOnlyASlotThatMovesUnderOneReader(t *testing.T) {
	t.Parallel()
	server := time.Unix(1, 0)
	at := func(reader int32, confirmed int64) outboxdb.Slot {
		return outboxdb.Slot{Name: "slot", Server: server, Reader: reader, Confirmed: confirmed}
	}
	tests := []struct {
		name  string
		looks []outboxdb.Slot // after a sample at LSN 100, taken with reader 1 at LSN 50
		want  bool
	}{
		{"moves past the sample", []outboxdb.Slot{at(1, 100)}, true},
		{"moves short of it", []outboxdb.Slot{at(1, 99)}, false},
		{"moves, and then its reader leaves", []outboxdb.Slot{at(1, 100), at(0, 100)}, true},
		{"jumps with no reader", []outboxdb.Slot{at(0, 200), at(0, 300)}, false},
		{"jumps, and a new reader sends nothing", []outboxdb.Slot{at(2, 200), at(2, 200)}, false},
		{"is being made anew", []outboxdb.Slot{at(2, 0), at(2, 200)}, false},
		{"moves under a new reader", []outboxdb.Slot{at(2, 200), at(2, 201)}, true},
		{"moves on another server", []outboxdb.Slot{{Name: "slot", Server: time.Unix(2, 0), Reader: 1, Confirmed: 200}, {Name: "slot", Server: time.Unix(2, 0), Reader: 1, Confirmed: 300}}, false},
		{"is another hand-over's", []outboxdb.Slot{{Name: "other", Server: server, Reader: 1, Confirmed: 200}, {Name: "other", Server: server, Reader: 1, Confirmed: 300}}, false},
	}
	for _, tt := range tests {
		var l ledger
		l.observe(at(1, 50))
		l.add(sample{Server: server, LSN: 100, Positions: []cursor.Range{{First: 1, Last: 3}, {First: 5, Last: 5}}})
		for _, look := range tt.looks {
			l.observe(look)
		}
		for _, position := range []int64{1, 3, 5} {
			assert.Equal(t, tt.want, l.confirmed(position), tt.name)
		}
		assert.False(t, l.confirmed(4), "%s: a late commit is not in the sample", tt.name)
		assert.False(t, l.confirmed(6), tt.name)
	}
}

func TestRequeuedMessageTakesItsKeyAlong(t *testing.T) {
	t.Parallel()
	var batch []*core.Message
	for i, key := range []string{"a", "b", "", "a", "", "a"} {
		batch = append(batch, &core.Message{Event: core.Event{Key: key}, Position: int64(i + 10), Requeued: i == 2 || i == 3})
	}
	ours := needsRelay(batch)
	for i, want := range []bool{true, false, true, true, false, true} {
		assert.Equal(t, want, ours(batch[i]), "message %d", i)
	}
}

func TestUnconfirmedMessageFailsOnlyTheRestOfItsKey(t *testing.T) {
	t.Parallel()
	var batch []*core.Message
	for i, key := range []string{"a", "a", "", "b", "", "a"} {
		batch = append(batch, &core.Message{Event: core.Event{Key: key}, Position: int64(i)})
	}
	var failed []int
	for i, outcome := range failAt(batch, []int64{2, 1}, errors.New("no connector")) {
		if outcome != nil {
			failed = append(failed, i)
			assert.Equal(t, core.KindUnavailable, core.Classify(outcome).Kind)
		}
	}
	assert.Equal(t, []int{1, 2, 5}, failed)
}
