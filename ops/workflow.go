package ops

import (
	"slices"
	"strconv"

	"github.com/postern/postern/internal/pg/bounded"
)

func findCommands(tx *bounded.Tx, f Filter, step walk) ([]Event, error) {
	if f.Source != "" || f.AggregateType != "" {
		return nil, errorf(ErrInvalid, "commands have no source and no aggregate type")
	}
	if f.Route != "" {
		c, err := readCursors(tx)
		if err != nil {
			return nil, err
		}
		if _, err := c.route(f.Route); err != nil {
			return nil, err
		}
	}
	w := bounded.NewWhere()
	w.Among("c.id", f.IDs)
	w.Equal("c.route", f.Route)
	w.Among("c.status", f.Statuses)
	w.Equal("c.command_type", f.Type)
	w.Equal("c.name", f.Topic)
	w.Equal("c.tenant_id", f.Tenant)
	w.Equal("c.business_key", f.AggregateID)
	w.Equal("c.correlation_id", f.CorrelationID)
	w.Equal("c.last_error_code", f.ErrorCode)
	w.Between("c.created_at", f.Since, f.Until)
	if len(f.Statuses) > 0 && !slices.Contains(f.Statuses, succeeded) {
		w.And("c.completed_at IS NULL")
	}
	direction, after := bounded.Order(step.ascending)
	if step.after != nil {
		w.And("(c.created_at, c.id)" + after + "(" + w.Arg(step.after.At) + "::timestamptz, " + w.Arg(step.after.ID) + ")")
	}
	return selectCommands(tx, w, direction, step.limit)
}

func selectCommands(tx *bounded.Tx, w *bounded.Where, direction string, limit int) ([]Event, error) {
	return bounded.Structs[Event](tx, `
		SELECT 'workflow' AS kind, c.id, c.route, c.status, c.command_type AS type, c.name AS topic,
		       coalesce(c.tenant_id, '') AS tenant, c.business_key AS aggregate_id,
		       coalesce(c.correlation_id, '') AS correlation_id, coalesce(c.source_event_id, '') AS causation_id,
		       c.created_at, c.completed_at AS settled_at, c.next_attempt_at, c.attempt_count AS attempts,
		       coalesce(c.last_error_code, '') AS error_code, coalesce(c.last_error_message, '') AS error_message,
		       coalesce(c.camunda_process_instance_id, '') AS process_instance_id,
		       CASE WHEN c.status = 'HELD' THEN coalesce((
		           SELECT e.blocked_by FROM @schema@.outbox_event e WHERE e.route = c.route AND e.id = c.id), '') ELSE '' END AS blocked_by
		FROM @schema@.workflow_command c WHERE `+w.String()+`
		ORDER BY c.created_at`+direction+`, c.id`+direction+` LIMIT `+strconv.Itoa(limit), w.Args)
}

// asOutbox returns the statuses that the outbox rows of such commands have.
func asOutbox(statuses []string) []string {
	list := slices.Clone(statuses)
	for i, status := range list {
		if status == succeeded || status == misrouted {
			list[i] = published
		}
	}
	return distinct(list)
}
