package opstest

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/ops"
)

// ErrDown is an outage with the code "down".
var ErrDown = &core.Failure{Kind: core.KindUnavailable, Code: "down", Err: errors.New("connection refused")}

// Refusal is a permanent failure with the code "refused".
func Refusal(message string) error {
	return &core.Failure{Kind: core.KindPermanent, Code: "refused", Err: errors.New(message)}
}

// Endpoint is a destination that is down until it is told otherwise.
type Endpoint struct{ Up atomic.Bool }

// Publish implements [core.Transport].
func (e *Endpoint) Publish(_ context.Context, batch []*core.Message) []error {
	if e.Up.Load() {
		return make([]error, len(batch))
	}
	return slices.Repeat([]error{ErrDown}, len(batch))
}

// ServeSlowly serves a route at 16 events a second.
func (r *Rig) ServeSlowly(route string, to core.Transport) {
	r.t.Helper()
	r.StartRelay(core.RelayConfig{Retention: core.Retention{Disabled: true},
		Routes: []core.Route{{Name: route, Transport: to, Limit: core.Limit{Rate: 16}}}})
}

// Outage is [Rig.ServeSlowly] for a route that has events, and an endpoint that is down.
func (r *Rig) Outage(route string) *Endpoint {
	r.t.Helper()
	e := new(Endpoint)
	r.ServeSlowly(route, e)
	r.WaitProblem(ops.StateOutage, ops.Target{Route: route})
	return e
}

// WaitProblem waits until a target has a problem of some state.
func (r *Rig) WaitProblem(state string, target ops.Target) (problem ops.Problem, d ops.Diagnosis) {
	r.t.Helper()
	testenv.Eventually(r.t, "the "+target.String()+" to be "+state, func() bool {
		var err error
		if d, err = r.Client.Diagnose(r.t.Context()); err != nil {
			r.t.Fatal(err)
		}
		i := slices.IndexFunc(d.Problems, func(p ops.Problem) bool { return p.State == state && p.Target == target })
		if i >= 0 {
			problem = d.Problems[i]
		}
		return i >= 0
	})
	return problem, d
}
