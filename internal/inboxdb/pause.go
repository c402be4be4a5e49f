package inboxdb

import "github.com/postern/postern/internal/pg/bounded"

// Pause stops a consumer from beginning messages, and reports whether it was running.
func Pause(tx *bounded.Tx, consumer string, operation int64) (bool, error) {
	n, err := tx.Exec(`INSERT INTO @schema@.inbox_pause VALUES (@consumer, @operation) ON CONFLICT DO NOTHING`,
		bounded.Args{"consumer": consumer, "operation": operation})
	return n > 0, err
}

// Resume undoes [Pause], and reports whether the consumer was paused.
func Resume(tx *bounded.Tx, consumer string) (bool, error) {
	n, err := tx.Exec(`DELETE FROM @schema@.inbox_pause WHERE consumer = @consumer`, bounded.Args{"consumer": consumer})
	return n > 0, err
}
