package outboxdb

import (
	"slices"
	"strconv"
	"time"

	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/bounded"
)

// FindCommands returns a step's commands, in the order of their submission.
func FindCommands(tx *bounded.Tx, f Filter, step Walk) ([]Event, error) {
	w := bounded.NewWhere()
	w.Among("c.id", f.IDs)
	w.Equal("c.route", f.Route)
	status := "c.status"
	if f.AsCounted {
		status = "CASE WHEN c.status = 'SCHEDULED' AND c.next_attempt_at <= now() THEN 'PENDING' ELSE c.status END"
	}
	w.Among(status, names(f.Statuses))
	w.Equal("c.command_type", f.Type)
	w.Equal("c.name", f.Topic)
	w.Equal("c.tenant_id", f.Tenant)
	w.Equal("c.business_key", f.AggregateID)
	w.Equal("c.correlation_id", f.CorrelationID)
	w.Equal("c.last_error_code", f.ErrorCode)
	w.Equal(pg.CauseSQL("c.last_error_message"), f.Cause)
	w.Between("c.created_at", f.Since, f.Until)
	if len(f.Statuses) > 0 && !slices.Contains(f.Statuses, succeeded) {
		w.And("c.completed_at IS NULL")
	}
	direction, after := bounded.Order(step.Ascending)
	if step.After != nil {
		w.And("(c.created_at, c.id)" + after + "(" + w.Arg(step.After.CreatedAt) + "::timestamptz, " + w.Arg(step.After.ID) + ")")
	}
	return bounded.Structs[Event](tx, `
		SELECT c.id, c.route, `+status+` AS status, c.command_type AS type, c.name AS topic,
		       coalesce(c.tenant_id, '') AS tenant, c.business_key AS aggregate_id,
		       coalesce(c.correlation_id, '') AS correlation_id, coalesce(c.source_event_id, '') AS causation_id,
		       c.created_at, c.completed_at AS settled_at, c.next_attempt_at, c.attempt_count AS attempts,
		       coalesce(c.last_error_code, '') AS error_code, coalesce(c.last_error_message, '') AS error_message,
		       coalesce(c.camunda_process_instance_id, '') AS process_instance_id,
		       CASE WHEN c.status = 'HELD' THEN coalesce((
		           SELECT e.blocked_by FROM @schema@.outbox_event e WHERE e.route = c.route AND e.id = c.id), '') ELSE '' END AS blocked_by
		FROM @schema@.workflow_command c WHERE `+w.String()+`
		ORDER BY c.created_at`+direction+`, c.id`+direction+` LIMIT `+strconv.Itoa(step.Limit), w.Args)
}

func names(statuses []Status) []string {
	list := make([]string, len(statuses))
	for i, status := range statuses {
		list[i] = string(status)
	}
	return list
}

// narrowToCommands keeps the rows o of the log that the filter's commands travel as.
func (f Filter) narrowToCommands(w *bounded.Where) {
	w.And(`EXISTS (SELECT FROM @schema@.workflow_record c WHERE c.id = o.id AND c.route = o.route
		AND ` + w.Arg(f.Topic) + ` IN ('', c.name) OFFSET 0)`)
	// A PUBLISHED command has succeeded if its record says so, and is else misrouted.
	if done := slices.Contains(f.Statuses, succeeded); done != slices.Contains(f.Statuses, misrouted) {
		w.And(`(EXISTS (SELECT FROM @schema@.outbox_outcome d WHERE d.position = o.position AND d.discarded_by IS NOT NULL OFFSET 0)
				OR (SELECT c.completed_at IS NOT NULL FROM @schema@.workflow_record c WHERE c.id = o.id) = ` + w.Arg(done) + `::boolean)`)
	}
}

// rowStatuses returns the statuses that the rows of such commands have.
func rowStatuses(statuses []Status) []Status {
	list := slices.Clone(statuses)
	for i, status := range list {
		if status == succeeded || status == misrouted {
			list[i] = published
		}
	}
	slices.Sort(list)
	return slices.Compact(list)
}

// CommandGroup is the commands of one route that a check has found.
type CommandGroup struct {
	Route string
	Count int64
	// Samples are the ids of the first 100.
	Samples []string
	Details []string
}

// UnstartedCommands returns those that are DEAD or MISROUTED, or that were submitted
// before a time and are still to be carried out. Details are their statuses. It
// passes over a SCHEDULED command, which waits on purpose.
func UnstartedCommands(tx *bounded.Tx, before time.Time) ([]CommandGroup, error) {
	return bounded.Structs[CommandGroup](tx, `
		SELECT route, count(*) AS count, (array_agg(id ORDER BY created_at))[:100] AS samples, array_agg(DISTINCT status) AS details
		FROM (SELECT route, id, status, created_at FROM @schema@.workflow_command
		      WHERE completed_at IS NULL AND status NOT IN ('DISCARDED', 'SCHEDULED')
		        AND (created_at < @cutoff::timestamptz OR status IN ('DEAD', 'MISROUTED'))
		      ORDER BY created_at LIMIT 10000) c
		GROUP BY 1 ORDER BY 1`, bounded.Args{"cutoff": before})
}

// DoubledCommands returns those that have started more than one process since a
// time. Details are the first five's extra instances.
func DoubledCommands(tx *bounded.Tx, since time.Time) ([]CommandGroup, error) {
	return bounded.Structs[CommandGroup](tx, `
		SELECT route, count(*) AS count, (array_agg(id ORDER BY created_at))[:100] AS samples,
		       (array_agg(array_to_string(duplicate_instance_ids, ', ') ORDER BY created_at))[:5] AS details
		FROM @schema@.workflow_record
		WHERE duplicate_instance_ids IS NOT NULL AND coalesce(completed_at, now()) > @since::timestamptz GROUP BY 1 ORDER BY 1`,
		bounded.Args{"since": since})
}
