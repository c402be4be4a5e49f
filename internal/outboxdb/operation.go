package outboxdb

import (
	"cmp"
	"encoding/json"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/pg/bounded"
)

// Operation is the record of an operator's change.
type Operation struct {
	ID                    int64
	Action, Actor, Reason string
	At                    time.Time
	// Detail is a JSON object. Operations are found by its "digest", and by the
	// "route" and "ids" of its "filter".
	Detail []byte
}

const operationsSQL = `SELECT id, action, actor, reason, created_at AS at, detail FROM @schema@.operation `

// RecordOperation stores an operation with a detail that marshals to JSON, and returns its id.
func RecordOperation(tx *bounded.Tx, action, actor, reason string, detail any) (int64, error) {
	object, err := json.Marshal(detail)
	if err != nil {
		return 0, err
	}
	return bounded.Value[int64](tx, `INSERT INTO @schema@.operation (action, actor, reason, detail)
		VALUES (@action, @actor, @reason, @detail::jsonb) RETURNING id`,
		bounded.Args{"action": action, "actor": actor, "reason": reason, "detail": string(object)})
}

// UpdateOperation replaces an operation's detail.
func UpdateOperation(tx *bounded.Tx, id int64, detail any) error {
	object, err := json.Marshal(detail)
	if err == nil {
		_, err = tx.Exec(`UPDATE @schema@.operation SET detail = @detail::jsonb WHERE id = @id`, bounded.Args{"id": id, "detail": string(object)})
	}
	return err
}

// ReadOperation returns an operation, or [ErrNotFound]. With lock, it keeps others
// from its detail until the transaction ends.
func ReadOperation(tx *bounded.Tx, id int64, lock bool) (op Operation, err error) {
	query := operationsSQL + `WHERE id = @id`
	if lock {
		query += ` FOR NO KEY UPDATE`
	}
	list, err := bounded.Structs[Operation](tx, query, bounded.Args{"id": id})
	if len(list) == 0 {
		return op, cmp.Or(err, ErrNotFound)
	}
	return list[0], nil
}

// ErrNotFound means that an operation, or its selection, does not exist.
var ErrNotFound = errors.New("not found")

// OperationsBefore returns up to limit with a lower id, newest first.
func OperationsBefore(tx *bounded.Tx, id int64, limit int) ([]Operation, error) {
	return bounded.Structs[Operation](tx, operationsSQL+`WHERE id < @id::bigint ORDER BY id DESC LIMIT @limit::integer`, bounded.Args{"id": id, "limit": limit})
}

// CountRequests counts those of an operation that no relay has taken up.
func CountRequests(tx *bounded.Tx, operation int64) (int64, error) {
	return bounded.Value[int64](tx, `SELECT count(*) FROM @schema@.outbox_request WHERE operation_id = @id`, bounded.Args{"id": operation})
}

// OperationSince returns an operation with this action and digest that was recorded since a time, or zero.
func OperationSince(tx *bounded.Tx, since time.Time, action, digest string) (int64, error) {
	return bounded.Value[int64](tx, `SELECT coalesce((SELECT id FROM @schema@.operation
		WHERE created_at >= @since::timestamptz AND action = @action AND detail ->> 'digest' = @digest LIMIT 1), 0)`,
		bounded.Args{"since": since, "action": action, "digest": digest})
}

// Link says that an operation has a request about an event.
type Link struct{ Position, Operation int64 }

// OperationsOn returns, oldest first, the operations with these numbers, and those that name one of the events' ids.
func OperationsOn(tx *bounded.Tx, numbers []int64, ids []string) ([]Operation, error) {
	return bounded.Structs[Operation](tx, operationsSQL+`
		WHERE id = ANY(@numbers::bigint[]) OR (detail -> 'filter' -> 'ids') ?| @ids::text[] ORDER BY id`,
		bounded.Args{"numbers": numbers, "ids": ids})
}

// StoreSelection keeps the list of an operation's events until [DropSelection].
func StoreSelection(tx *bounded.Tx, operation int64, members []byte) error {
	_, err := tx.Exec(`INSERT INTO @schema@.operation_selection VALUES (@id, @members)`, bounded.Args{"id": operation, "members": members})
	return err
}

// LoadSelection returns that list, or [ErrNotFound].
func LoadSelection(tx *bounded.Tx, operation int64) ([]byte, error) {
	members, err := bounded.Value[[]byte](tx, `SELECT members FROM @schema@.operation_selection WHERE operation_id = @id`, bounded.Args{"id": operation})
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, ErrNotFound
	}
	return members, err
}

// Unfinished returns the operations with an action that still have a selection, oldest first.
func Unfinished(tx *bounded.Tx, action string) ([]int64, error) {
	return bounded.Values[int64](tx, `SELECT id FROM @schema@.operation
		WHERE id = ANY(ARRAY(SELECT operation_id FROM @schema@.operation_selection)) AND action = @action ORDER BY id`, bounded.Args{"action": action})
}

// DropSelection deletes the list of a finished operation.
func DropSelection(tx *bounded.Tx, operation int64) error {
	_, err := tx.Exec(`DELETE FROM @schema@.operation_selection WHERE operation_id = @id`, bounded.Args{"id": operation})
	return err
}
