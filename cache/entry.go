package cache

import (
	"errors"
	"strings"
)

// No JSON starts like either mark, so a reader of format 1, which knows no shapes,
// takes no value for its own.
const (
	// A lease lies in the value's own key, so UNLINK revokes it. Whoever sees a lease
	// before loading and again when storing knows that no invalidation came between.
	leaseMark = "!lease:"
	valueMark = "!value:"
)

// entry is what a key held, and on which server.
type entry struct {
	// held is a value with its header, a lease, or empty.
	held string
	// epoch is the server's replication id, which is new after each restart and
	// promotion. Either can undo an UNLINK, so a value or a lease counts only
	// within the epoch in which its load began. It is empty if Redis failed.
	epoch string
}

// newEntry takes the reply to INFO replication that came with held.
func newEntry(info, held string) (entry, error) {
	if !strings.Contains(info, "\nrole:master") {
		return entry{}, errors.New("the server is a replica, which keeps a value after its invalidation; connect to the primary")
	}
	_, epoch, _ := strings.Cut(info, "\nmaster_replid:")
	if epoch, _, _ = strings.Cut(epoch, "\r"); epoch == "" {
		return entry{}, errors.New("INFO replication gives no master_replid, so a restart or failover would go unseen")
	}
	return entry{held, epoch}, nil
}

func (e entry) leased() bool { return strings.HasPrefix(e.held, leaseMark) }

// header starts each value of this epoch and shape.
func (e entry) header(shape string) string { return valueMark + e.epoch + ":" + shape + " " }

// value returns the JSON of a value of this epoch and shape.
func (e entry) value(shape string) ([]byte, bool) {
	encoded, ok := strings.CutPrefix(e.held, e.header(shape))
	if !ok {
		return nil, false
	}
	return []byte(encoded), true
}
