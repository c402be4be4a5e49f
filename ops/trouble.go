package ops

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/bounded"
)

// maxCauses is the most groups that are made of one error code.
const maxCauses = 5

// Trouble is the FAILED or the DEAD events of one route or consumer that have the same
// error code and, unless Examples is set, the same message but for ids and numbers.
type Trouble struct {
	Kind      Kind   `json:"kind"`
	Route     string `json:"route,omitempty"`
	Consumer  string `json:"consumer,omitempty"`
	Status    string `json:"status"`
	ErrorCode string `json:"error_code"`
	// Cause is the [Filter.Cause] of a group that its code alone does not select.
	Cause string `json:"cause,omitempty"`
	Count int64  `json:"count"`
	// ErrorMessage and Since are those of the group's first event.
	ErrorMessage string    `json:"error_message"`
	Since        time.Time `json:"since"`
	// Varies is true unless all its events are known to have exactly that message.
	Varies bool `json:"varies,omitempty"`
	// Examples is set if the code has too many events to compare, or over five causes. It
	// holds the first few causes, and the group may have others.
	Examples []ErrorSample `json:"examples,omitempty"`
	// Samples are the ids of up to five.
	Samples []string `json:"sample_ids"`
	// Requests are the repairs of its events that wait for a relay.
	Requests []Request `json:"requests,omitempty"`
}

// ErrorSample is one error among those of a [Trouble].
type ErrorSample struct {
	// Cause is its [Filter.Cause].
	Cause        string `json:"cause"`
	ErrorMessage string `json:"error_message"`
}

// Filter selects the group's events.
func (t Trouble) Filter() Filter {
	return Filter{Kind: t.Kind, Route: t.Route, Consumer: t.Consumer, Statuses: []string{t.Status}, ErrorCode: t.ErrorCode, Cause: t.Cause}
}

// Flags selects them on a command line.
func (t Trouble) Flags() []string {
	return flags("route", t.Route, "consumer", t.Consumer, "status", t.Status, "error-code", t.ErrorCode, "cause", t.Cause)
}

// Offers reports whether the waiting requests leave "retry" or "discard" anything to do.
func (t Trouble) Offers(action string) bool {
	var taken int64
	for _, r := range t.Requests {
		if r.Precludes(action) {
			taken += r.Events
		}
	}
	return taken < t.Count
}

// Trouble groups the events that need attention, largest group first.
func (c *Client) Trouble(ctx context.Context) (groups []Trouble, err error) {
	err = c.db.Read(ctx, func(tx *bounded.Tx) error {
		groups, err = readTrouble(tx)
		return err
	})
	return groups, wrap("trouble", err)
}

func readTrouble(tx *bounded.Tx) ([]Trouble, error) {
	outbox, err := outboxdb.Causes(tx)
	if err != nil {
		return nil, err
	}
	inbox, err := inboxdb.Causes(tx)
	if err != nil {
		return nil, err
	}
	requests, err := outboxdb.TroubleRequests(tx)
	groups := append(groupCauses(Outbox, outbox), groupCauses(Inbox, inbox)...)
	for i := range groups {
		groups[i].takeRequests(requests)
	}
	slices.SortStableFunc(groups, func(a, b Trouble) int { return cmp.Compare(b.Count, a.Count) })
	return groups, err
}

// groupCauses takes causes in the order of their codes.
func groupCauses(kind Kind, causes []pg.Cause) []Trouble {
	groups := []Trouble{}
	for len(causes) > 0 {
		first, n := causes[0], 1
		for n < len(causes) && causes[n].Owner == first.Owner && causes[n].Status == first.Status && causes[n].ErrorCode == first.ErrorCode {
			n++
		}
		groups, causes = append(groups, groupCode(kind, causes[:n])...), causes[n:]
	}
	return groups
}

func groupCode(kind Kind, causes []pg.Cause) (groups []Trouble) {
	var compared int64
	for _, c := range causes {
		compared += c.Count
	}
	for _, c := range causes {
		t := Trouble{
			Kind: kind, Route: c.Owner, Status: c.Status, ErrorCode: c.ErrorCode, Count: c.Count,
			ErrorMessage: c.ErrorMessage, Since: c.Since, Varies: c.Wordings > 1, Samples: c.Samples,
		}
		if kind == Inbox {
			t.Route, t.Consumer = "", c.Owner
		}
		if c.Total > compared || len(causes) > maxCauses {
			t.Count, t.Varies = c.Total, true
			for _, example := range causes[:min(len(causes), maxCauses)] {
				t.Examples = append(t.Examples, ErrorSample{example.Cause, example.ErrorMessage})
			}
			return []Trouble{t}
		}
		if len(causes) > 1 || c.ErrorCode == "" {
			t.Cause = c.Cause
		}
		groups = append(groups, t)
	}
	return groups
}

func (t *Trouble) takeRequests(requests []outboxdb.TroubleRequest) {
	for _, r := range requests {
		if r.Route != t.Route || r.Status != t.Status || r.ErrorCode != t.ErrorCode || t.Cause != "" && r.Cause != t.Cause {
			continue
		}
		if last := len(t.Requests) - 1; last >= 0 && t.Requests[last].Operation == r.Operation {
			t.Requests[last].Events += r.Events
		} else {
			t.Requests = append(t.Requests, Request(r.Request))
		}
	}
}
