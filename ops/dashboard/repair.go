package dashboard

import (
	"context"
	"errors"
	"net/http"
	"net/url"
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
	Effect, URL  string
	Selection    url.Values
	Reason, Rate string
	Result       ops.Result
	Done         bool
}

// repair shows on GET what a change would do, and makes it on POST.
func (d *dashboard) repair(r *http.Request, access Access) (any, error) {
	if !access.Repair {
		return nil, refusal{http.StatusForbidden, "You may look, but not make repairs."}
	}
	query := r.URL.Query()
	name := query.Get("action")
	act, ok := actions[name]
	if !ok {
		return nil, refusal{http.StatusBadRequest, "The action must be retry, discard or replay."}
	}
	f, err := decodeFilter(query)
	if err != nil {
		return nil, err
	}
	data := &repairData{Effect: act.effect, Selection: encodeFilter(f), Reason: r.PostForm.Get("reason"), Rate: strings.TrimSpace(r.PostForm.Get("rate"))}
	var problem error
	if r.Method == http.MethodPost {
		data.Result, problem = d.change(r, act, f, access, data)
		if data.Done = problem == nil; data.Done {
			return data, nil
		}
		if data.Result.Operation != 0 {
			d.Logger.ErrorContext(r.Context(), "postern: dashboard: a repair was interrupted", "reason", redact.Text(problem))
			return nil, refusal{http.StatusServiceUnavailable,
				"The repair was interrupted. To finish it, run: postern operations continue " + strconv.FormatInt(data.Result.Operation, 10)}
		}
	}
	if data.Result, err = act.run(d.Client, r.Context(), ops.Change{Filter: f, Audit: ops.Audit{DryRun: true}}); err != nil {
		return nil, err
	}
	data.URL = repairURL(name, f) + "&shown=" + url.QueryEscape(data.Result.Shown)
	return data, problem
}

func (d *dashboard) change(r *http.Request, act action, f ops.Filter, access Access, form *repairData) (ops.Result, error) {
	change := ops.Change{
		Filter: f,
		Audit:  ops.Audit{Actor: access.Actor, Reason: form.Reason},
		Shown:  r.URL.Query().Get("shown"),
		Wait:   3 * time.Second,
	}
	if change.Shown == "" {
		return ops.Result{}, refusal{http.StatusConflict, "The form does not say which events it showed, so nothing has changed. Check these."}
	}
	if form.Rate != "" {
		var err error
		if change.Rate, err = strconv.ParseFloat(form.Rate, 64); err != nil {
			return ops.Result{}, refusal{http.StatusBadRequest, "The rate must be a number of events per second, such as 100."}
		}
	}
	// Closing the tab does not stop a confirmed repair halfway.
	result, err := act.run(d.Client, context.WithoutCancel(r.Context()), change)
	if errors.Is(err, ops.ErrUnconfirmed) {
		err = refusal{http.StatusConflict, "The events that match are no longer those that you were shown, so nothing has changed. Check the new count."}
	}
	return result, err
}
