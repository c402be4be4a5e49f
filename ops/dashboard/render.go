package dashboard

import (
	"bytes"
	"context"
	"errors"
	"html/template"
	"net/http"
	"slices"
	"strings"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/redact"
	"github.com/postern/postern/internal/text"
	"github.com/postern/postern/ops"
)

var templates = template.Must(template.New("").Funcs(funcs).ParseFS(files, "templates/*.html"))

// view is what every template is given.
type view struct {
	Page, Database string
	Access         Access
	// Problem is shown above the page. Data may be nil if there is one.
	Problem string
	// Back, if set, leads away from a page that has only a problem.
	Back string
	Data any
}

// Title is the page's name, capitalised.
func (v view) Title() string { return capital(v.Page) }

// refusal is an error whose text is meant for the page.
type refusal struct {
	status int
	text   string
}

func (r refusal) Error() string { return r.text }

func (d *dashboard) servePage(w http.ResponseWriter, r *http.Request, name string, access Access) {
	v := view{Page: name, Database: d.Client.Name(), Access: access}
	var err error
	if gather := d.pages[name]; gather == nil {
		v.Page, err = "missing", refusal{http.StatusNotFound, "There is no such page."}
	} else if r.ParseForm() != nil {
		err = refusal{http.StatusBadRequest, "The request is malformed, or over 64 KiB."}
	} else {
		v.Data, err = gather(r, access)
	}
	status := http.StatusOK
	if err != nil {
		status, v.Problem = d.explain(r.Context(), err)
	}

	parts := []string{"top", v.Page, "bottom"}
	if v.Data == nil {
		parts = []string{"top", "bottom"}
		if status == http.StatusServiceUnavailable && slices.Contains(live, name) {
			parts = []string{"top", "retrying", "bottom"}
		}
		if name == "repair" {
			v.Back = d.repairOrigin(r)
		}
	}
	var body bytes.Buffer
	for _, part := range parts {
		if err := templates.ExecuteTemplate(&body, part, v); err != nil {
			d.Logger.ErrorContext(r.Context(), "postern: dashboard: cannot render a page", "page", v.Page, "reason", redact.Text(err))
			http.Error(w, "The page could not be rendered.", http.StatusInternalServerError)
			return
		}
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = w.Write(revealText(body.String())) // The browser has gone.
}

// revealText writes the invisible characters between a page's tags as escapes, so that
// none hides in an id or turns it around. Attributes keep theirs, for forms and links
// to send back. Every < and > is a template's own, since stored ones are escaped.
func revealText(page string) []byte {
	out := make([]byte, 0, len(page))
	for part := range strings.SplitAfterSeq(page, ">") {
		between, _, _ := strings.Cut(part, "<")
		out = append(out, text.Visible(strings.ReplaceAll(between, "\r\n", "\n"), "\n\t")...)
		out = append(out, part[len(between):]...)
	}
	return out
}

// explain keeps a database's own errors, which name hosts and roles, to the log.
func (d *dashboard) explain(ctx context.Context, err error) (status int, problem string) {
	shown := capital(ops.Message(err))
	if r, ok := errors.AsType[refusal](err); ok {
		return r.status, r.text
	}
	switch {
	case errors.Is(err, ops.ErrInvalid):
		return http.StatusBadRequest, shown
	case errors.Is(err, ops.ErrNotFound):
		return http.StatusNotFound, shown
	case errors.Is(err, ops.ErrRefused):
		return http.StatusConflict, shown
	case errors.Is(err, core.ErrSchema):
		return http.StatusServiceUnavailable, shown
	}
	if ctx.Err() == nil {
		d.Logger.ErrorContext(ctx, "postern: dashboard: a request failed", "reason", redact.Text(err))
	}
	switch pg.SQLState(err) {
	case "42501":
		return http.StatusForbidden, "The dashboard's database role lacks a right. It needs the reader grants, and the operator grants for repairs."
	case "57014":
		return http.StatusServiceUnavailable, "The database took too long; it may be busy, or a table locked. Narrow a search by id, aggregate, correlation id or status."
	}
	return http.StatusServiceUnavailable, "The database could not be reached, or failed. The server's log has the cause."
}
