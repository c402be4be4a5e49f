package inbox

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/pause"
)

func TestBacklogOfManyLanesStaysInTheDatabase(t *testing.T) {
	t.Parallel()
	const tenants, polls = 100, 40
	c, parked := newCaller(&run{Consumer: &Consumer{effect: &effect{}}}), int64(0)
	for range polls {
		due := make([]inboxdb.DueMessage, c.window)
		for i := range due {
			parked++
			due[i] = inboxdb.DueMessage{Parked: parked, Tenant: strconv.Itoa(i % tenants)}
		}
		c.offer(due, pause.Set{})
	}
	assert.InDelta(t, 2*c.window, len(c.listed()), tenants)
}
