package dashboard

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/ops"
)

// switchLink leads to the pause of a target, or to its resume if it is paused.
type switchLink struct {
	Action string
	Target ops.Target
}

func newSwitchLink(t ops.Target, pause *ops.Pause) switchLink {
	if pause != nil {
		return switchLink{"resume", t}
	}
	return switchLink{"pause", t}
}

// URL is that of its page.
func (l switchLink) URL() string {
	t := l.Target
	return link(l.Action, "route", t.Route, "consumer", t.Consumer, "lane", t.Lane, "tenant", t.Tenant)
}

type switchData struct {
	switchLink
	// Pause is the target's, as it is now.
	Pause *ops.Pause
	// Command is for whoever may not make the change here.
	Command, Reason string
	// Back is the page that the form was reached from.
	Back   string
	Result ops.Result
	Done   bool
}

// Due reports whether the change would change anything.
func (s *switchData) Due() bool { return s.switchLink == newSwitchLink(s.Target, s.Pause) }

// Seen names the pause that the form shows, so that it cannot undo a later one.
func (s *switchData) Seen() string {
	if s.Pause == nil {
		return "none"
	}
	return strconv.FormatInt(s.Pause.Operation, 10)
}

// command returns the line that makes a change from the CLI.
func (d *dashboard) command(action string, selection []string) string {
	return d.Client.Command(slices.Concat([]string{action}, selection, []string{"--reason", "WHY"})...)
}

// switchPage shows on GET what a pause or a resume would do, and makes it on POST.
func (d *dashboard) switchPage(action string, set func(context.Context, ops.Target, ops.Audit) (ops.Result, error)) page {
	return func(r *http.Request, access Access) (any, error) {
		query, submitted := r.URL.Query(), r.Method == http.MethodPost
		if submitted && !access.Repair {
			return nil, refusal{http.StatusForbidden, "You may look, but not pause or resume."}
		}
		target := ops.Target{Route: query.Get("route"), Consumer: query.Get("consumer"), Lane: query.Get("lane"), Tenant: query.Get("tenant")}
		// A part that has just been typed is shown, with any warning, before it is paused.
		if lane, tenant := strings.TrimSpace(r.PostForm.Get("lane")), strings.TrimSpace(r.PostForm.Get("tenant")); lane+tenant != "" {
			target.Lane, target.Tenant, submitted = lane, tenant, false
		}
		status, err := d.Client.Status(r.Context())
		if err != nil {
			return nil, err
		}
		if err := status.Check(target); err != nil {
			return nil, err
		}
		data := &switchData{switchLink: switchLink{action, target}, Pause: status.PauseOf(target), Reason: r.PostForm.Get("reason"), Back: d.back(r, "overview")}
		command := d.command(action, target.Flags())
		if !access.Repair {
			data.Command = command
			return data, nil
		}
		var problem error
		switch {
		case !data.Due():
			return data, nil
		case submitted && r.PostForm.Get("seen") != data.Seen():
			problem = refusal{http.StatusConflict, "This is not the pause that you were shown, so nothing has changed. Check who made it, and why."}
		case submitted:
			data.Result, problem = set(r.Context(), target, ops.Audit{Actor: access.Actor, Reason: data.Reason})
			if data.Done = problem == nil; data.Done {
				return data, nil
			}
		}
		if data.Result, err = set(r.Context(), target, ops.Audit{DryRun: true}); pg.SQLState(err) == "42501" {
			data.Command = command // The database's role may only read.
		} else if err != nil {
			return nil, err
		}
		return data, problem
	}
}
