package outboxdb

import (
	"encoding/json"
	"time"

	"github.com/postern/postern/internal/pg/bounded"
)

// Check is the last run of a reconciliation check.
type Check struct {
	Name      string
	CheckedAt time.Time
	// Findings is a JSON array.
	Findings json.RawMessage
}

// Checks returns them all, by name.
func Checks(tx *bounded.Tx) ([]Check, error) {
	return bounded.Structs[Check](tx, `SELECT name, checked_at, findings FROM @schema@.reconcile_check ORDER BY name`, nil)
}

// StoreChecks stores some as run just now. It deletes any that has not run for a week,
// and so has been taken out of the configuration.
func StoreChecks(tx *bounded.Tx, checks []Check) error {
	list, err := json.Marshal(checks)
	if err != nil {
		return err
	}
	_, err = tx.Exec(`
		WITH stored AS (
			INSERT INTO @schema@.reconcile_check (name, checked_at, findings)
			SELECT "Name", now(), "Findings" FROM jsonb_to_recordset(@runs::jsonb) AS run ("Name" text, "Findings" jsonb) ORDER BY 1
			ON CONFLICT (name) DO UPDATE SET checked_at = excluded.checked_at, findings = excluded.findings RETURNING name)
		DELETE FROM @schema@.reconcile_check WHERE checked_at < now() - interval '7 days' AND name NOT IN (SELECT name FROM stored)`,
		bounded.Args{"runs": string(list)})
	return err
}

// CheckFrom returns where a check is to begin looking: at since, or earlier while it has findings there.
func CheckFrom(tx *bounded.Tx, name string, since time.Time) (time.Time, error) {
	return bounded.Value[time.Time](tx, `SELECT least(@since::timestamptz, (SELECT open_since FROM @schema@.reconcile_check WHERE name = @name))`,
		bounded.Args{"since": since, "name": name})
}

// KeepCheckFrom stores whether a check that began at since has found anything.
func KeepCheckFrom(tx *bounded.Tx, name string, since time.Time, found bool) error {
	_, err := tx.Exec(`INSERT INTO @schema@.reconcile_check VALUES (@name, now(), '[]', CASE WHEN @found::boolean THEN @since::timestamptz END)
		ON CONFLICT (name) DO UPDATE SET open_since = excluded.open_since`, bounded.Args{"name": name, "found": found, "since": since})
	return err
}
