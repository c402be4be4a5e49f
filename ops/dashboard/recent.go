package dashboard

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/postern/postern/ops"
)

const (
	// refreshHeader marks the requests of assets/refresh.js.
	refreshHeader = "Postern-Refresh"
	// A report serves refreshes for this long, which is a little less than the time between
	// one page's. The charts move a minute at a time, and can do with less.
	keepReport, keepHistory = 4 * time.Second, 30 * time.Second
	// A dear report is kept this many times as long as it took, but not past keepAtMost. It is
	// dear once it has been slow twice, so that one wait for a lock does not freeze every page.
	keepFactor, keepAtMost = 20, time.Minute
)

// recent shares one report between all open pages, so that ten cost the database what one does.
type recent[T any] struct {
	mu           sync.Mutex
	report       T
	err          error
	began, ended time.Time
	// tookBefore is how long the reading before the last took.
	tookBefore time.Duration
}

// get reads the report anew, unless the request is a refresh and the last is recent enough.
// Someone who opens a page may have just changed something, and must see it.
func (c *recent[T]) get(r *http.Request, keep time.Duration, read func(context.Context) (T, error)) (T, error) {
	asked := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	took := c.ended.Sub(c.began)
	keep = min(max(keep, keepFactor*min(took, c.tookBefore)), keepAtMost)
	if c.err != nil {
		keep = keepReport
	}
	if c.began.Before(asked) && (r.Header.Get(refreshHeader) == "" || asked.Sub(c.ended) > keep) {
		c.began, c.tookBefore = time.Now(), took
		// Others may be waiting for it, and the client has a timeout of its own.
		c.report, c.err = read(context.WithoutCancel(r.Context()))
		c.ended = time.Now()
	}
	return c.report, c.err
}

// reports are those of the pages that refresh. No page may change what it gets from one.
type reports struct {
	diagnosis recent[ops.Diagnosis]
	findings  recent[findingsData]
	// history is by the hours that it covers.
	history [7*24 + 1]recent[ops.History]
}

func (d *dashboard) diagnose(r *http.Request) (ops.Diagnosis, error) {
	return d.recent.diagnosis.get(r, keepReport, d.Client.Diagnose)
}
