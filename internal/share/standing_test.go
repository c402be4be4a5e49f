package share_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/share"
)

// fleet is instances that share some routes, of which only the first can be cut off.
type fleet struct {
	random    *rand.Rand
	now       time.Time
	names     []string
	standings map[string]*share.Standing
	cut       map[string]bool
	routes    []share.Route
	failing   time.Time // since when the first route's holder has been
	moves     int       // of that route
}

func newFleet(seed uint64) *fleet {
	f := &fleet{random: rand.New(rand.NewPCG(seed, 0)), now: time.Unix(1, 0), standings: map[string]*share.Standing{}, cut: map[string]bool{}}
	for i := range 2 + f.random.IntN(3) {
		f.names = append(f.names, fmt.Sprint(i))
		f.standings[f.names[i]] = &share.Standing{}
	}
	for i := range 1 + f.random.IntN(8) {
		// Some routes are one instance's alone, which makes the loads uneven.
		from := f.random.IntN(2) * (len(f.names) - 1)
		f.routes = append(f.routes, share.Route{Name: fmt.Sprint(i), Candidates: f.names[from:]})
	}
	return f
}

// run has the instances beat in any order, and returns how often the first route moved.
func (f *fleet) run(d time.Duration) (moves int) {
	before := f.moves
	for end := f.now.Add(d); f.now.Before(end); f.now = f.now.Add(600 * time.Millisecond) {
		for _, i := range f.random.Perm(len(f.names)) {
			f.beat(f.names[i])
		}
	}
	return f.moves - before
}

func (f *fleet) beat(name string) {
	r, s := &f.routes[0], f.standings[name]
	if r.Candidates = slices.DeleteFunc(slices.Clone(f.names), func(n string) bool { return f.standings[n].Declines() }); len(r.Candidates) == 0 {
		r.Candidates = f.names
	}
	owners, candidate := share.Assign(f.routes), slices.Contains(r.Candidates, name)
	for i := 1; i < len(f.routes); i++ {
		f.routes[i].Holder = owners[f.routes[i].Name]
	}
	if r.Holder != name {
		if s.Wait(f.now, candidate); r.Holder == "" && owners[r.Name] == name {
			r.Holder, f.failing = name, f.now
			f.moves++
		}
		return
	}
	if owners[r.Name] != name && s.Yields(candidate) {
		r.Holder = ""
	}
	if !f.cut[name] {
		f.failing = f.now
	}
	s.Hold(f.now, share.Contact{Reached: !f.cut[name], FailingFor: f.now.Sub(f.failing)})
}

func TestRouteSettlesWhereItCanBeDelivered(t *testing.T) {
	t.Parallel()
	for seed := range uint64(20) {
		f := newFleet(seed)
		f.run(time.Minute)
		able := f.names[f.random.IntN(len(f.names))]
		for _, name := range f.names {
			f.cut[name] = name != able
		}
		f.run(45 * time.Second)
		require.Equal(t, able, f.routes[0].Holder, "seed %d", seed)
		require.Zero(t, f.run(10*time.Minute), "seed %d: it drifted", seed)

		f = newFleet(seed)
		for _, name := range f.names {
			f.cut[name] = true
		}
		require.LessOrEqual(t, f.run(time.Minute), len(f.names)+1, "seed %d", seed)
		require.LessOrEqual(t, f.run(20*time.Minute), 7*len(f.names), "seed %d: it flaps", seed)
		f.cut[able] = false
		f.run(5 * time.Minute)
		require.Equal(t, able, f.routes[0].Holder, "seed %d: after an outage of all", seed)
		require.Zero(t, f.run(10*time.Minute), "seed %d", seed)
	}
}
