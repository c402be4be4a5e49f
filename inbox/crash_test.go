package inbox_test

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

const (
	partitionLength = 200
	fatalOffset     = 150
)

func TestMain(m *testing.M) {
	testenv.RunRole(testenv.Roles{"crasher": consumeUntilCrash, "relay": relayAlone, "charger": chargeUntilKilled})
	os.Exit(m.Run())
}

// consumeUntilCrash reads a partition whose offset was never committed. Nothing
// marks its messages as redelivered.
func consumeUntilCrash(ctx context.Context, args []string) error {
	pool, err := pgxpool.New(ctx, args[0])
	if err != nil {
		return err
	}
	defer pool.Close()
	batchSize, err := strconv.Atoi(args[1])
	if err != nil {
		return err
	}
	c, err := inbox.New(inbox.Pgx(pool), inbox.Config{Name: "test", Workers: 4, BatchSize: batchSize}, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
		if e.ID == fmt.Sprint(fatalOffset) {
			os.Exit(3)
		}
		return apply(ctx, tx, e)
	})
	if err != nil {
		return err
	}
	source := listOf()
	for i := range partitionLength {
		source.messages = append(source.messages, message(fmt.Sprint(i), fmt.Sprint(i)))
	}
	return c.Run(ctx, source)
}

func TestMessageThatExitsTheProcessDeepInAPartitionIsParkedAlone(t *testing.T) {
	t.Parallel()
	for _, batchSize := range []string{"1", "20"} {
		t.Run(batchSize, func(t *testing.T) {
			t.Parallel()
			db := inboxtest.New(t)
			finished := func() bool { return db.Count("postern.inbox_event") == partitionLength }
			for starts := 1; !finished(); starts++ {
				require.LessOrEqual(t, starts, 7)
				child := testenv.StartChild(t, "crasher", db.URL, batchSize)
				testenv.Eventually(t, "an exit, or the end of the partition", func() bool {
					select {
					case <-child.Exited():
						return true
					default:
						return finished()
					}
				})
			}
			assert.Equal(t, []string{fmt.Sprint(fatalOffset, " DEAD crash")},
				db.Strings(`SELECT concat_ws(' ', event_id, status, last_error_code) FROM postern.inbox_parked`))
			assert.Len(t, db.Effects(), partitionLength-1)
		})
	}
}
