package lanes_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/lanes"
)

// queued returns a scheduler with items named "key.topic.tenant".
func queued(cfg lanes.Config, names string) *lanes.Scheduler[string] {
	s := lanes.New[string](cfg)
	for name := range strings.FieldsSeq(names) {
		part := strings.Split(name, ".")
		s.Push(part[0], &lanes.Item[string]{Value: name, Lane: s.Lane(lanes.ID{Name: part[1], Tenant: part[2]})})
	}
	return s
}

// takeAll takes batches until none is offered.
func takeAll(s *lanes.Scheduler[string]) (batches []string) {
	for {
		b, _ := s.Next(time.Unix(1, 0), func(string) bool { return true })
		if b == nil {
			return batches
		}
		var names []string
		for _, it := range b.Items {
			names = append(names, it.Value)
		}
		batches = append(batches, strings.Join(names, " "))
	}
}

func TestOneTenantsBatchSpansItsLanes(t *testing.T) {
	t.Parallel()
	s := queued(lanes.Config{BatchSize: 10, Runs: true, OneTenant: true, Total: lanes.Limit{Concurrency: 4}},
		"a.x.1 b.y.1 c.x.2 a.y.1 a.x.1 d.paused.1 a.x.2 a.y.1")
	s.Pause(func(id lanes.ID) bool { return id.Name == "paused" })
	assert.Equal(t, []string{"a.x.1 b.y.1 a.y.1 a.x.1", "c.x.2"}, takeAll(s))
}

func TestOneKeysBatchIsItsRunInOneLane(t *testing.T) {
	t.Parallel()
	s := queued(lanes.Config{BatchSize: 3, Runs: true, OneKey: true, Total: lanes.Limit{Concurrency: 64}},
		"a.x. b.x. .x. a.x. .x. b.y. a.x. a.x.")
	assert.Equal(t, []string{"a.x. a.x. a.x.", "b.x.", ".x.", ".x."}, takeAll(s))
}

func TestOneKeysRunDoesNotReachFarAheadOfItsLane(t *testing.T) {
	t.Parallel()
	s := queued(lanes.Config{BatchSize: 9, Runs: true, OneKey: true, Total: lanes.Limit{Concurrency: 1}},
		"a.x. a.x. "+strings.Repeat("b.x. ", 2000)+"a.x.")
	assert.Equal(t, []string{"a.x. a.x."}, takeAll(s))
}

func TestASpareSlotIsKeptFromATenantThatHasNotProvedQuick(t *testing.T) {
	t.Parallel()
	cfg := lanes.Config{BatchSize: 1, Spare: true, Total: lanes.Limit{Concurrency: 3}}
	assert.Len(t, takeAll(queued(cfg, "a.x.1 b.x.1 c.x.1")), 2)
	assert.Len(t, takeAll(queued(cfg, "a.x. b.x. c.x.")), 3)
}

func TestAnItemThatDoesNotFitHoldsNoOtherLane(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 0, nil)
	large := w.push("large", "a", fault{})
	small := w.push("small", "b", fault{})
	b, _ := w.Next(w.now, func(e *event) bool { return e != large })
	require.NotNil(t, b)
	require.Equal(t, []*lanes.Item[*event]{&small.item}, b.Items)
}
