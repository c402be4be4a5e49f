package workflow

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/pgdb"
	"github.com/postern/postern/internal/pgschema"
)

const statementTimeout = 10 * time.Second

// store is the worker's side of the table workflow_record.
type store struct {
	pool   *pgdb.Pool
	schema pgschema.Name
	// statements holds each statement with the schema's name in it.
	statements sync.Map
}

// query treats every failure as an outage, since none is one command's fault.
func query[T any](ctx context.Context, s *store, scan pgx.RowToFunc[T], sql string, args ...any) (values []T, err error) {
	statement, ok := s.statements.Load(sql)
	if !ok {
		statement, _ = s.statements.LoadOrStore(sql, s.schema.SQL(sql))
	}
	err = s.pool.Do(ctx, statementTimeout, func(ctx context.Context, conn *pgx.Conn) error {
		rows, _ := conn.Query(ctx, statement.(string), args...) // CollectRows reports the error.
		values, err = pgx.CollectRows(rows, scan)
		return err
	})
	if err != nil {
		return nil, &core.Failure{Kind: core.KindUnavailable, Code: "database", Err: fmt.Errorf("workflow_record: %w", s.schema.Explain(err))}
	}
	return values, nil
}

// progress is what has happened to a command so far.
type progress struct {
	completed bool
	attempts  int
	// restarted means that the database may have lost the record of a call.
	restarted bool
	// running is how much longer the last call may be running.
	running time.Duration
	waited  time.Duration
	// behind is the id of an earlier command that must go first.
	behind string
}

// The relay keeps a business key's commands in order, but lets them pass one that
// is put off. That is right only if it is a message that nothing was waiting for.
const progressSQL = `SELECT c.completed_at IS NOT NULL, c.attempt_count, c.server_started_at <> pg_postmaster_start_time(),
	coalesce(ceil(extract(epoch FROM c.call_deadline - clock_timestamp()) * 1000), 0)::bigint,
	(extract(epoch FROM c.waited) * 1000)::bigint,
	coalesce((
		SELECT e.id FROM @schema@.workflow_record e
		WHERE c.command_type = 'CORRELATE_MESSAGE' AND e.business_key = c.business_key AND e.created_at < c.created_at
			AND e.completed_at IS NULL AND e.tenant_id IS NOT DISTINCT FROM c.tenant_id AND e.route = c.route
			AND e.waited = interval '0'
			AND (SELECT status NOT IN ('DISCARDED', 'MISROUTED') AND (status <> 'DEAD' OR command_type = 'START_PROCESS')
				FROM @schema@.workflow_command WHERE id = e.id)
		LIMIT 1), '')
FROM @schema@.workflow_record c WHERE c.id = $1::text`

func (s *store) progress(ctx context.Context, id string) (progress, error) {
	rows, err := query(ctx, s, func(row pgx.CollectableRow) (p progress, err error) {
		var running, waited int64
		err = row.Scan(&p.completed, &p.attempts, &p.restarted, &running, &waited, &p.behind)
		p.running, p.waited = time.Duration(running)*time.Millisecond, time.Duration(waited)*time.Millisecond
		return p, err
	}, progressSQL, id)
	switch {
	case err != nil:
		return progress{}, err
	case len(rows) == 0:
		return progress{}, errNotCommand
	}
	return rows[0], nil
}

const claimSQL = `UPDATE @schema@.workflow_record
SET attempt_count = attempt_count + 1, call_deadline = clock_timestamp() + $4::interval,
	recheck_until = CASE WHEN call_deadline IS NOT NULL AND command_type = 'START_PROCESS'
		THEN clock_timestamp() + $5::interval ELSE recheck_until END
WHERE id = $1::text AND completed_at IS NULL AND attempt_count = $2::integer
	AND ($3::boolean OR server_started_at = pg_postmaster_start_time())
RETURNING true`

// claim records a call that may run for the given time. It returns false if the
// command's progress is no longer past.
func (s *store) claim(ctx context.Context, id string, past progress, longest time.Duration) (bool, error) {
	rows, err := query(ctx, s, pgx.RowTo[bool], claimSQL, id, past.attempts, past.restarted, longest, recheckPeriod)
	return len(rows) == 1, err
}

const endSQL = `UPDATE @schema@.workflow_record SET call_deadline = NULL, waited = $3::interval
WHERE id = $1::text AND attempt_count = $2::integer RETURNING true`

// end records that a call is over.
func (s *store) end(ctx context.Context, id string, attempt int, waited time.Duration) error {
	_, err := query(ctx, s, pgx.RowTo[bool], endSQL, id, attempt, waited)
	return err
}

const completeSQL = `UPDATE @schema@.workflow_record
SET completed_at = coalesce(completed_at, clock_timestamp()), call_deadline = NULL,
	process_instance_id = coalesce(process_instance_id, ($2::text[])[1]),
	duplicate_instance_ids = (SELECT array_agg(DISTINCT i) FROM unnest(duplicate_instance_ids || $2::text[]) i
		WHERE i <> coalesce(process_instance_id, ($2::text[])[1]))
WHERE id = $1::text AND NOT array_append(duplicate_instance_ids, process_instance_id) @> $2::text[]
RETURNING duplicate_instance_ids`

// complete records the instances on which a command took effect. If any is new,
// it returns all but the first that was ever recorded.
func (s *store) complete(ctx context.Context, id string, instances []string) (duplicates []string, err error) {
	rows, err := query(ctx, s, pgx.RowTo[[]string], completeSQL, id, instances)
	if len(rows) == 0 {
		return nil, err
	}
	return rows[0], nil
}

// doubt is a start that may yet turn out to have two instances.
type doubt struct {
	Command
	// last means that one more look ends the watch.
	last bool
}

const doubtsSQL = `SELECT id, coalesce(tenant_id, ''), name, business_key, recheck_until < now()
FROM @schema@.workflow_record WHERE recheck_until IS NOT NULL AND route = $1::text ORDER BY recheck_until LIMIT 100`

func (s *store) doubts(ctx context.Context, route string) ([]doubt, error) {
	return query(ctx, s, func(row pgx.CollectableRow) (d doubt, err error) {
		d.Type = StartProcess
		err = row.Scan(&d.ID, &d.Tenant, &d.Name, &d.BusinessKey, &d.last)
		return d, err
	}, doubtsSQL, route)
}

const dropDoubtSQL = `UPDATE @schema@.workflow_record SET recheck_until = NULL
WHERE id = $1::text AND recheck_until < now() RETURNING true`

func (s *store) dropDoubt(ctx context.Context, id string) error {
	_, err := query(ctx, s, pgx.RowTo[bool], dropDoubtSQL, id)
	return err
}
