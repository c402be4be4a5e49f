package line

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/outboxdb"
)

func TestAnUnfinishedLookEndsBeforeARewind(t *testing.T) {
	now := time.Unix(1000, 0)
	d, from := dueScan{at: now}, outboxdb.DueMark{At: now, Position: 7}
	require.Zero(t, d.begin(now))
	d.end(now, time.Time{})
	d.goOn(now, from)
	require.Equal(t, now, d.at)

	d.rewind(now)
	require.Equal(t, from, d.begin(now))
	d.end(now, time.Time{})
	require.Equal(t, now, d.at)
	require.Zero(t, d.begin(now))
}
