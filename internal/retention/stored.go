package retention

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/postern/postern/internal/pg"
)

// Rule is what the owner of some rows wants of every cleaner: the most careful of
// the policies that its instances have stored.
type Rule struct {
	Table string
	// Owner is a route or a consumer. It is empty for idempotency records.
	Owner string
	// Known is false for an owner that may have a policy, but has stored none.
	Known bool
	// Keep is the period. Floor is the same, or zero where the owner leaves even
	// the period to `postern retention`.
	Keep, Floor time.Duration

	Archives, Disabled, Retired bool
	// Abandoned says that every instance that archives has stopped.
	Abandoned bool
}

// String names the rows that the rule is about.
func (r Rule) String() string {
	switch r.Table {
	case Outbox:
		return fmt.Sprintf("the events of the route %q", r.Owner)
	case Workflow:
		return fmt.Sprintf("the commands of the route %q", r.Owner)
	case Inbox:
		return fmt.Sprintf("the inbox of the consumer %q", r.Owner)
	}
	return "the idempotency records"
}

// Each of these lists a table's name, an owner, and whether that is retired.
const (
	sharedSQL    = `SELECT '` + Idempotency + `', '', false`
	consumersSQL = ` UNION SELECT '` + Inbox + `', consumer, false FROM @schema@.inbox_consumer`
	routesSQL    = ` UNION SELECT t, route, route IN (SELECT route FROM @schema@.outbox_retired)
		FROM unnest(ARRAY['` + Outbox + `', '` + Workflow + `']) t, @schema@.outbox_route`
)

// Rules returns the rules of all routes, unless the job is a consumer's, and of
// all consumers, unless it is a relay's.
func (j Job) Rules(ctx context.Context) ([]Rule, error) {
	owners := sharedSQL
	if j.Consumer == "" {
		owners += routesSQL
	}
	if j.Routes == nil {
		owners += consumersSQL + ` UNION SELECT table_name, owner, false FROM @schema@.retention_policy WHERE table_name = '` + Inbox + `'`
	}
	var list []byte
	err := j.InTx(ctx, func(tx pg.Tx) error {
		return pg.QueryRow(ctx, tx, j.Schema.SQL(`SELECT json_agg(r ORDER BY "table", owner)::text FROM (
			SELECT table_name AS "table", owner, retired, count(keep) > 0 OR owner = '' AS known,
			       (extract(epoch FROM max(keep)) * 1e9)::bigint AS keep,
			       (extract(epoch FROM max(keep) FILTER (WHERE chosen OR NOT disabled)) * 1e9)::bigint AS floor,
			       bool_or(archives) AS archives, max(live_until) FILTER (WHERE archives) <= now() AS abandoned,
			       coalesce(bool_or(disabled) FILTER (WHERE live_until > now()), bool_or(disabled)) AS disabled
			FROM (SELECT t COLLATE "C", o COLLATE "C", r FROM (`+owners+`) o (t, o, r)) o (table_name, owner, retired)
			LEFT JOIN @schema@.retention_policy USING (table_name, owner) GROUP BY 1, 2, 3) r`)).Scan(&list)
	})
	if err != nil {
		return nil, j.Schema.Explain(err)
	}
	var rules []Rule
	err = json.Unmarshal(list, &rules)
	return rules, err
}

// declareSQL stores an instance's policy, and drops those of stopped instances that
// it replaces. A default replaces no period that was chosen, and nothing but an
// archive replaces an archive: the instance may be a stand-in that knows no better.
const declareSQL = `
	WITH mine AS (
		SELECT * FROM jsonb_to_recordset($1::text::jsonb)
		AS m (table_name text, owner text, micros bigint, chosen boolean, archives boolean, disabled boolean)
	), replaced AS (
		DELETE FROM @schema@.retention_policy WHERE ctid = ANY (ARRAY(
			SELECT p.ctid FROM @schema@.retention_policy p JOIN mine m USING (table_name, owner)
			WHERE p.instance <> $2::bigint AND p.live_until <= now() AND m.chosen >= p.chosen AND m.archives >= p.archives
			FOR UPDATE OF p SKIP LOCKED))
	)
	INSERT INTO @schema@.retention_policy (table_name, owner, instance, keep, chosen, archives, disabled, live_until)
	SELECT table_name, owner, $2::bigint, (micros || ' microseconds')::interval, chosen, archives, disabled, now() + $3::float8 * interval '1 s'
	FROM mine
	ON CONFLICT (table_name, owner, instance) DO UPDATE SET live_until = excluded.live_until`

// declare stores the job's policy as that of an instance that will run for so long.
func (j Job) declare(ctx context.Context, instance int64, live time.Duration) error {
	type row struct {
		Table    string `json:"table_name"`
		Owner    string `json:"owner"`
		Micros   int64  `json:"micros"`
		Chosen   bool   `json:"chosen"`
		Archives bool   `json:"archives"`
		Disabled bool   `json:"disabled"`
	}
	var rows []row
	archives := j.Policy.Archive != nil
	for _, table := range j.tables() {
		keep := j.Policy.WithDefaults().Period(table)
		chosen := j.Policy.Period(table) != 0 || keep != Policy{}.WithDefaults().Period(table)
		for _, owner := range j.owners() {
			rows = append(rows, row{table, owner, keep.Microseconds(), chosen, archives, j.Policy.Disabled})
		}
	}
	if archives {
		rows = append(rows, row{Table: Idempotency, Archives: true})
	}
	list, err := json.Marshal(rows)
	if err != nil {
		return err
	}
	return j.Schema.Explain(j.InTx(ctx, func(tx pg.Tx) error {
		_, err := tx.ExecContext(ctx, j.Schema.SQL(declareSQL), string(list), instance, live.Seconds())
		return err
	}))
}
