package inboxdb

import (
	"encoding/json"
	"slices"

	"github.com/postern/postern/internal/pause"
	"github.com/postern/postern/internal/pg/bounded"
)

// wholeSQL is true of a row of inbox_pause that pauses a whole consumer.
const wholeSQL = `lane = '' AND tenant = ''`

// Pause stops a consumer, or a part of it, from beginning messages, and reports whether that was running.
func Pause(tx *bounded.Tx, t pause.Target, operation int64) (bool, error) {
	n, err := tx.Exec(`INSERT INTO @schema@.inbox_pause VALUES (@owner, @operation, @lane, @tenant) ON CONFLICT DO NOTHING`,
		bounded.Args{"owner": t.Owner, "lane": t.Lane, "tenant": t.Tenant, "operation": operation})
	return n > 0, err
}

// Resume undoes [Pause], and reports whether there was such a pause.
func Resume(tx *bounded.Tx, t pause.Target) (bool, error) {
	n, err := tx.Exec(`DELETE FROM @schema@.inbox_pause WHERE consumer = @owner AND lane = @lane AND tenant = @tenant`,
		bounded.Args{"owner": t.Owner, "lane": t.Lane, "tenant": t.Tenant})
	return n > 0, err
}

// Pauses returns those of all consumers, in order.
func Pauses(tx *bounded.Tx) ([]pause.Pause, error) {
	return bounded.Structs[pause.Pause](tx, `SELECT consumer AS owner, lane, tenant, o.created_at AS since, o.id AS operation, o.actor, o.reason
		FROM @schema@.inbox_pause p JOIN @schema@.operation o ON o.id = p.operation_id ORDER BY 1, 2, 3`, nil)
}

// pausesSQL lists the pauses of the consumer $1, for [decodePauses].
const pausesSQL = `(SELECT coalesce(json_agg(p), '[]')::text FROM (SELECT lane, tenant FROM @schema@.inbox_pause WHERE consumer = ` + presentName + `) p)`

func decodePauses(list string) (set pause.Set, err error) {
	var targets []pause.Target
	err = json.Unmarshal([]byte(list), &targets)
	for _, t := range targets {
		switch {
		case t.Whole():
			set.Whole = true
		case t.Lane != "":
			set.Lanes = append(set.Lanes, t.Lane)
		default:
			set.Tenants = append(set.Tenants, t.Tenant)
		}
	}
	slices.Sort(set.Lanes)
	slices.Sort(set.Tenants)
	return set, err
}
