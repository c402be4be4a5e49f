package dashboard

import (
	"cmp"
	"embed"
	"errors"
	"log/slog"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/postern/postern/ops"
)

//go:embed templates assets
var files embed.FS

// Config configures the dashboard. Client and Authorize are required.
type Config struct {
	// Client is the database that is shown and repaired.
	Client *ops.Client
	// Others are the databases that a trace also follows events into. Their
	// payloads are never shown.
	Others []*ops.Client
	// Authorize is asked about every request. An error refuses it with status
	// 403; to send people to a login page, put your middleware in front.
	Authorize func(*http.Request) (Access, error)
	// Logger receives the errors that pages do not show. The default is
	// slog.Default().
	Logger *slog.Logger
}

// Access is what the person behind a request may do, beyond seeing events
// without their payloads.
type Access struct {
	// Actor names the person in the record of each repair. A request without
	// one is refused.
	Actor string
	// Repair allows retry, discard, replay, pause and resume.
	Repair bool
	// Payloads allows seeing payloads and headers.
	Payloads bool
}

type dashboard struct {
	Config
	pages  map[string]page
	recent reports
}

// page gathers what the template of its name shows.
type page func(*http.Request, Access) (data any, err error)

// New returns the dashboard.
func New(cfg Config) (http.Handler, error) {
	switch {
	case cfg.Client == nil || slices.Contains(cfg.Others, nil):
		return nil, errors.New("postern: dashboard: Client, or one of Others, is nil")
	case cfg.Authorize == nil:
		return nil, errors.New("postern: dashboard: Authorize is nil; say who may use the dashboard")
	}
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	d := &dashboard{Config: cfg}
	d.pages = map[string]page{
		"overview": d.overview, "trouble": d.trouble, "search": d.search, "event": d.event,
		"trace": d.trace, "findings": d.findings, "operations": d.operations, "operation": d.operation, "repair": d.repair,
		"pause": d.switchPage("pause", cfg.Client.Pause), "resume": d.switchPage("resume", cfg.Client.Resume),
	}
	return http.NewCrossOriginProtection().Handler(d), nil
}

const maxFormBytes = 64 << 10

var (
	// forms are the pages that take a POST.
	forms  = []string{"repair", "pause", "resume"}
	assets = []string{"style.css", "icon.svg", "refresh.js"}
	// live are the pages that refresh themselves.
	live = []string{"overview", "trouble", "findings"}
)

func (d *dashboard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h.Set("Content-Security-Policy", "default-src 'none'; script-src 'self'; connect-src 'self'; "+
		"style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "same-origin")
	h.Set("Cache-Control", "no-store")

	access, err := d.Authorize(r)
	if err != nil || strings.TrimSpace(access.Actor) == "" {
		http.Error(w, "You are not allowed to use this dashboard.", http.StatusForbidden)
		return
	}
	// Only the last part of the path is ours; the rest is where we are mounted.
	name := r.URL.Path[strings.LastIndex(r.URL.Path, "/")+1:]
	if r.Method != http.MethodGet && r.Method != http.MethodHead && (r.Method != http.MethodPost || !slices.Contains(forms, name)) {
		h.Set("Allow", "GET, HEAD")
		http.Error(w, "This page does not take that method.", http.StatusMethodNotAllowed)
		return
	}
	switch requested, _, _ := strings.Cut(r.RequestURI, "?"); {
	case r.URL.Path == "" && requested != "" && !strings.HasSuffix(requested, "/"):
		// StripPrefix took the whole path, and relative links need its slash.
		h.Set("Location", "./"+path.Base(requested)+"/")
		w.WriteHeader(http.StatusFound)
	case slices.Contains(assets, name):
		h.Set("Cache-Control", "private, max-age=300")
		http.ServeFileFS(w, r, files, "assets/"+name) //nolint:gosec // It is one of the assets.
	default:
		r.Body = http.MaxBytesReader(w, r.Body, maxFormBytes)
		d.servePage(w, r, cmp.Or(name, "overview"), access)
	}
}
