package reconcile

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/ops"
)

func TestAQuietRouteWithALaneThatIsOutNeedsNoRestart(t *testing.T) {
	t.Parallel()
	r, err := New(testenv.PostgresURL(t), Config{})
	require.NoError(t, err)
	defer r.Close()
	oldest := &ops.Waiting{ID: "a1"}
	for reason, want := range map[string]string{"": "restart the relay", "it is down": "Mend what the lane depends on"} {
		findings, err := stalls(t.Context(), &pass{Reconciler: r, status: ops.Status{
			Routes: []ops.Route{{Name: "main", Served: true, Stalled: oldest}},
			Lanes:  []ops.Lane{{Route: "main", State: ops.StateStalled, Reason: reason, Oldest: oldest}},
		}})
		require.NoError(t, err)
		require.Contains(t, findings[0].NextStep, want)
	}
}
