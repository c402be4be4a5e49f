package ops

import (
	"slices"
	"time"

	"github.com/postern/postern/internal/pg/bounded"
)

// beyondConnector says, of each change that a connector would not obey because it
// reads the WAL, how to make it all the same.
var beyondConnector = map[string]string{
	"pause":   "pause the connector in Kafka Connect, or take the route back",
	"discard": "take the route back, and discard what the relay then parks",
	"erase":   "take the route back, erase, and hand it over again",
	"rename":  "take the route back first",
	"retire":  "take the route back first",
}

// handover is a route whose events a Debezium connector can send.
type handover struct {
	Route string
	// Began is set while it is starting. The connector never sees older events.
	Began *time.Time
}

func readHandovers(tx *bounded.Tx) ([]handover, error) {
	return bounded.Structs[handover](tx, `
		SELECT c.route, CASE WHEN c.state = 'starting' THEN (
			SELECT p.created_at FROM @schema@.operation p
			WHERE p.action = 'debezium start' AND p.detail -> 'filter' ->> 'route' = c.route ORDER BY p.id DESC LIMIT 1) END AS began
		FROM @schema@.outbox_cdc c WHERE c.state <> 'lost'`, nil)
}

func (h handover) refuse(action string) error {
	return errorf(ErrRefused, "the route %q is handed to Debezium, whose connector would go on sending; %s: see `postern debezium stop --help`",
		h.Route, beyondConnector[action])
}

// requireRelayed refuses a change to a route that is handed to Debezium.
func requireRelayed(tx *bounded.Tx, action, route string) error {
	return requireReach(tx, action, []Event{{Route: route}})
}

// requireReach refuses a change to events that a Debezium connector would send regardless.
func requireReach(tx *bounded.Tx, action string, events []Event) error {
	if beyondConnector[action] == "" || len(events) == 0 || events[0].Kind == Inbox {
		return nil
	}
	handovers, err := readHandovers(tx)
	for _, h := range handovers {
		if slices.ContainsFunc(events, func(e Event) bool {
			// A hand-over waits for the older events to be delivered or discarded.
			awaited := action == "discard" && h.Began != nil && e.CreatedAt.Before(*h.Began)
			return e.Route == h.Route && !awaited
		}) {
			return h.refuse(action)
		}
	}
	return err
}
