package retention

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/bounded"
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

// rulesSQL joins the policies to a list of tables and their owners. If $2 is true, a
// consumer that has only stored a policy is an owner too.
const rulesSQL = `SELECT json_agg(r ORDER BY "table", owner)::text FROM (
	SELECT table_name AS "table", owner, retired, count(keep) > 0 OR owner = '' AS known,
	       (extract(epoch FROM max(keep)) * 1e9)::bigint AS keep,
	       (extract(epoch FROM max(keep) FILTER (WHERE chosen OR NOT disabled)) * 1e9)::bigint AS floor,
	       bool_or(archives) AS archives, max(live_until) FILTER (WHERE archives) <= now() AS abandoned,
	       coalesce(bool_or(disabled) FILTER (WHERE live_until > now()), bool_or(disabled)) AS disabled
	FROM (SELECT "Table" COLLATE "C", "Owner" COLLATE "C", "Retired"
	      FROM json_to_recordset($1::text::json) AS o ("Table" text, "Owner" text, "Retired" boolean)
	      UNION SELECT table_name, owner, false FROM @schema@.retention_policy WHERE $2::boolean AND table_name = '` + Inbox + `'
	) o (table_name, owner, retired)
	LEFT JOIN @schema@.retention_policy USING (table_name, owner) GROUP BY 1, 2, 3) r`

// Rules returns the rules of all routes, unless the job is a consumer's, and of
// all consumers, unless it is a relay's.
func (j Job) Rules(ctx context.Context) (rules []Rule, err error) {
	var list []byte
	err = j.InTx(ctx, func(tx pg.Tx) error {
		owners, err := j.blankRules(ctx, tx)
		if err == nil {
			list, err = json.Marshal(owners)
		}
		if err != nil {
			return err
		}
		return pg.QueryRow(ctx, tx, j.Schema.SQL(rulesSQL), string(list), j.Routes == nil).Scan(&list)
	})
	if err != nil {
		return nil, j.Schema.Explain(err)
	}
	err = json.Unmarshal(list, &rules)
	return rules, err
}

// blankRules returns a rule, with no policy in it, for each table and owner.
func (j Job) blankRules(ctx context.Context, tx pg.Tx) ([]Rule, error) {
	rules := []Rule{{Table: Idempotency}}
	if j.Consumer == "" {
		routes, err := outboxdb.Owners(ctx, tx, j.Schema)
		if err != nil {
			return nil, err
		}
		for name, retired := range routes {
			rules = append(rules, Rule{Table: Outbox, Owner: name, Retired: retired}, Rule{Table: Workflow, Owner: name, Retired: retired})
		}
	}
	if j.Routes != nil {
		return rules, nil
	}
	consumers, err := inboxdb.Owners(ctx, tx, j.Schema)
	for _, name := range consumers {
		rules = append(rules, Rule{Table: Inbox, Owner: name})
	}
	return rules, err
}

// Reset drops the policies that stopped instances have stored for an owner's tables,
// and returns how many.
func Reset(tx *bounded.Tx, tables []string, owner string) (int64, error) {
	return tx.Exec(`DELETE FROM @schema@.retention_policy WHERE table_name = ANY(@tables::text[]) AND owner = @owner AND live_until <= now()`,
		bounded.Args{"tables": tables, "owner": owner})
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
