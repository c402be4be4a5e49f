package ops

import (
	"slices"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
)

// beyondConnector says, of each change that a connector would not follow because it
// reads the WAL, how to make it all the same.
var beyondConnector = map[string]string{
	"pause":    "pause the connector in Kafka Connect, or take the route back",
	"discard":  "take the route back, and discard what the relay then parks",
	"erase":    "take the route back, erase, and hand it over again",
	"backfill": "take the route back, fill it, and hand it over again",
	"rename":   "take the route back first",
	"retire":   "take the route back first",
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
	handovers, err := outboxdb.Handovers(tx)
	for _, h := range handovers {
		if h.State != "lost" && slices.ContainsFunc(events, func(e Event) bool {
			// A hand-over waits for the older events to be delivered or discarded.
			awaited := action == "discard" && h.Began != nil && e.CreatedAt.Before(*h.Began)
			return e.Route == h.Route && !awaited
		}) {
			return errorf(ErrRefused, "the route %q is handed to Debezium, whose connector would go on sending; %s: see `postern debezium stop --help`",
				h.Route, beyondConnector[action])
		}
	}
	return err
}
