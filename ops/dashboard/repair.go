package dashboard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/postern/postern/internal/redact"
	"github.com/postern/postern/ops"
)

type action struct {
	run    func(*ops.Client, context.Context, ops.Change) (ops.Result, error)
	effect string
}

var actions = map[string]action{
	"retry":   {(*ops.Client).Retry, "Each is tried again now. Once it succeeds, the events held behind it follow in order."},
	"discard": {(*ops.Client).Discard, "Each is given up without being delivered or handled, and the events held behind it go on without it."},
	"replay":  {(*ops.Client).Replay, "Each is sent again with the same id. A consumer that has already processed it ignores it."},
}

type repairLink struct{ Action, URL string }

// repairLinks offers the usual repairs of a status. Package ops decides whether
// one applies.
func repairLinks(f ops.Filter, kind ops.Kind, status string) []repairLink {
	var names []string
	switch status {
	case ops.StatusFailed, ops.StatusDead, ops.StatusScheduled:
		names = []string{"retry", "discard"}
	case ops.StatusHeld:
		names = []string{"discard"}
	case ops.StatusPending, ops.StatusPublishing:
		if len(f.IDs) > 0 {
			names = []string{"discard"}
		}
	case ops.StatusPublished, ops.StatusDiscarded:
		if kind != ops.Inbox {
			names = []string{"replay"}
		} else {
			names = []string{"retry"}
		}
	}
	links := make([]repairLink, len(names))
	for i, name := range names {
		links[i] = repairLink{name, repairURL(name, f)}
	}
	return links
}

func repairsOf(e ops.Event) []repairLink { return repairLinks(filterOf(e), e.Kind, e.Status) }

// repairURL carries the filter in the query, where, unlike in a form's fields, a
// browser leaves its line ends alone.
func repairURL(action string, f ops.Filter) string {
	query := encodeFilter(f)
	query.Set("action", action)
	return "repair?" + query.Encode()
}

type repairData struct {
	Action, Effect string
	Selection      url.Values
	// Times is the span that the selection's times were read as.
	Times timesData
	// URL confirms the repair, and Back leaves it.
	URL, Back    string
	Reason, Rate string
	// Done has the results of the parts that were carried out, and Offered the counts of the others.
	Done, Offered []ops.Result
	// Matched sums the offered ones.
	Matched int64
	// Notes say which parts the repair cannot take.
	Notes []string
}

// repair shows on GET what a change would do, and makes it on POST. A selection that
// names no kind is one operation on the outbox and one on the inbox.
func (d *dashboard) repair(r *http.Request, access Access) (any, error) {
	if !access.Repair {
		return nil, refusal{http.StatusForbidden, "You may look, but not make repairs."}
	}
	query := r.URL.Query()
	name := cmp.Or(query.Get("action"), query.Get("all"))
	act, ok := actions[name]
	if !ok {
		return nil, refusal{http.StatusBadRequest, "The action must be retry, discard or replay."}
	}
	f, times, err := decodeFilter(query)
	if err != nil {
		return nil, err
	}
	data := &repairData{
		Action: name, Effect: act.effect, Times: times, Back: d.repairOrigin(r),
		Reason: r.PostForm.Get("reason"), Rate: strings.TrimSpace(r.PostForm.Get("rate")),
	}
	data.Selection = describeFilter(f)
	data.Selection.Del("since")
	data.Selection.Del("until")
	parts := f.Split()
	if name == "replay" && len(parts) > 1 { // The inbox keeps nothing to replay.
		parts = slices.DeleteFunc(parts, func(part ops.Filter) bool { return part.Kind == ops.Inbox })
	}
	var problem error
	if r.Method == http.MethodPost {
		if parts, problem = d.carryOut(r, act, parts, access, data); problem == nil {
			return data, nil
		}
	}
	// The address has the instants that were counted with, not the words that were typed.
	confirm := url.Values{"back": {data.Back}}
	if err := d.offer(r.Context(), act, parts, data, confirm); len(parts) == 0 || err != nil {
		if problem = cmp.Or(err, problem); len(data.Done) == 0 {
			return nil, problem
		}
	}
	data.URL = repairURL(name, f) + "&" + confirm.Encode()
	return data, problem
}

// repairOrigin returns the page that a repair was asked for on. The search form, whose buttons
// are named "all", submits its own fields, which may have changed since its page was loaded.
func (d *dashboard) repairOrigin(r *http.Request) string {
	search := r.URL.Query()
	fromForm := search.Has("all")
	maps.DeleteFunc(search, func(name string, values []string) bool {
		return name == "action" || name == "all" || name == "back" || strings.HasPrefix(name, "shown") || strings.Join(values, "") == ""
	})
	origin := strings.TrimSuffix("search?"+search.Encode(), "?")
	if fromForm {
		return origin
	}
	return d.back(r, origin)
}

// shownParam names the parameter that says which events of a part the form showed.
func shownParam(part ops.Filter) string { return "shown_" + string(part.Kind) }

// offer counts each part, and adds what it showed to confirm. A part that the repair
// cannot take is an error only if no other has events.
func (d *dashboard) offer(ctx context.Context, act action, parts []ops.Filter, data *repairData, confirm url.Values) error {
	var refused error
	for _, part := range parts {
		result, err := act.run(d.Client, ctx, ops.Change{Filter: part, Audit: ops.Audit{DryRun: true}})
		switch {
		case errors.Is(err, ops.ErrNotFound):
			refused = cmp.Or(refused, err)
		case errors.Is(err, ops.ErrInvalid), errors.Is(err, ops.ErrRefused):
			if len(data.Notes) == 0 {
				refused = err
			}
			data.Notes = append(data.Notes, fmt.Sprintf("The %s is left out: %s.", part.Kind, ops.Message(err)))
		case err != nil:
			data.Offered, data.Matched, data.Notes = nil, 0, nil
			return err
		case result.Matched > 0:
			data.Offered, data.Matched = append(data.Offered, result), data.Matched+result.Matched
			confirm.Set(shownParam(part), result.Shown)
		default:
			data.Notes = append(data.Notes, result.Notes...)
		}
	}
	if data.Matched > 0 {
		return nil
	}
	return refused
}

// carryOut changes the parts that the form showed. After a problem, it returns those to offer again.
func (d *dashboard) carryOut(r *http.Request, act action, parts []ops.Filter, access Access, form *repairData) (left []ops.Filter, err error) {
	change := ops.Change{Audit: ops.Audit{Actor: access.Actor, Reason: form.Reason}, Wait: 3 * time.Second}
	if form.Rate != "" {
		if change.Rate, err = strconv.ParseFloat(form.Rate, 64); err != nil {
			return parts, refusal{http.StatusBadRequest, "The rate must be a number of events per second, such as 100."}
		}
	}
	for i, part := range parts {
		if change.Filter, change.Shown = part, r.URL.Query().Get(shownParam(part)); change.Shown == "" {
			continue
		}
		// Closing the tab does not stop a confirmed repair halfway.
		result, err := act.run(d.Client, context.WithoutCancel(r.Context()), change)
		switch {
		case err == nil:
			form.Done = append(form.Done, result)
			continue
		case result.Operation != 0:
			d.Logger.ErrorContext(r.Context(), "postern: dashboard: a repair was interrupted", "reason", redact.Text(err))
			return nil, refusal{http.StatusServiceUnavailable,
				"The repair was interrupted. To finish it, run: " + d.Client.Command("operations", "continue", strconv.FormatInt(result.Operation, 10))}
		case errors.Is(err, ops.ErrUnconfirmed) && len(form.Done) > 0:
			err = refusal{http.StatusConflict, "Only a part is done. The rest are no longer the events that you were shown. Check the new count."}
		case errors.Is(err, ops.ErrUnconfirmed):
			err = refusal{http.StatusConflict, "The events that match are no longer those that you were shown, so nothing has changed. Check the new count."}
		}
		return parts[i:], err
	}
	if len(form.Done) == 0 {
		return parts, refusal{http.StatusConflict, "The form does not say which events it showed, so nothing has changed. Check these."}
	}
	return nil, nil
}
