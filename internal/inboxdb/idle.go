package inboxdb

import "github.com/postern/postern/internal/pg/bounded"

// Busy reports whether one of the consumers has a parked message that it is handling or could handle now.
func Busy(tx *bounded.Tx, consumers []string) (bool, error) {
	return bounded.Value[bool](tx, `SELECT EXISTS (SELECT FROM @schema@.inbox_parked
		WHERE consumer IN (SELECT @schema@.inbox_present_name(name) FROM unnest(@consumers::text[]) name)
		  AND (next_attempt_at <= now() OR claim IS NOT NULL OR status = 'HELD' AND next_attempt_at IS NOT NULL))`, bounded.Args{"consumers": consumers})
}
