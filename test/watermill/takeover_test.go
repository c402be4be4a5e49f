package watermill_test

import (
	"context"
	"database/sql"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	wm "github.com/ThreeDotsLabs/watermill"
	wmsql "github.com/ThreeDotsLabs/watermill-sql/v3/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/transports/watermill"
)

// watermill-sql waits for every older transaction on its server, so the tests
// that read through it have a server of their own and take turns.
func TestOnWatermillSQL(t *testing.T) {
	t.Parallel()
	server := testenv.StartPostgres(t)
	for name, test := range map[string]func(*testing.T, string){
		"TakeOverLosesNothing":       takeOverLosesNothing,
		"TakeOverBesideTheForwarder": takeOverBesideTheForwarder,
		"TakeOverStopsAtABadMessage": takeOverStopsAtABadMessage,
		"IsABroker":                  isABroker,
	} {
		t.Run(name, func(t *testing.T) {
			database := testenv.Name("db")
			testenv.Exec(t, server.URL, `CREATE DATABASE `+database)
			test(t, migrated(t, server.URL+"&dbname="+database))
		})
	}
}

const forwarderTopic = "forwarder_topic"

func forward(t *testing.T, db wmsql.ContextExecutor, uuids ...string) {
	publisher := forwarder.NewPublisher(sqlPublisher(db, wmsql.DefaultPostgreSQLSchema{}), forwarder.PublisherConfig{})
	for _, uuid := range uuids {
		require.NoError(t, publisher.Publish("orders", newMessage(uuid, "\x00\xff"+uuid, "a", "b")))
	}
}

func enqueued(t *testing.T, url string) []string {
	return column(t, url, `SELECT id FROM postern.outbox WHERE topic = 'orders' AND headers = '{"a":"b"}'
		AND payload = '\x00ff'::bytea || id::bytea ORDER BY position`)
}

func runForwarder(t *testing.T, db *sql.DB, to publisherFunc) (stop func()) {
	subscriber := sqlSubscriber(t, db, wmsql.DefaultPostgreSQLSchema{SubscribeBatchSize: 5}, forwarderTopic)
	return testenv.Background(t, must(forwarder.NewForwarder(subscriber, to, wm.NopLogger{}, forwarder.Config{})).Run)
}

func takeOverLosesNothing(t *testing.T, url string) {
	db, outbox := testenv.Open(t, "pgx", url), newOutbox()
	stop := runForwarder(t, db, func(*message.Message) error { return nil })

	// "sent" has a later offset than "early", and an earlier transaction.
	older, newer := must(db.Begin()), must(db.Begin())
	must(older.Exec(`SELECT pg_current_xact_id()`))
	forward(t, newer, "early")
	forward(t, older, "sent")
	require.NoError(t, older.Commit())
	waitFor(t, url, `SELECT offset_acked = 2 FROM watermill_offsets_forwarder_topic`)
	stop()

	briefly := func() {
		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		defer cancel()
		moved, err := outbox.TakeOver(ctx, db, watermill.Forwarder{})
		require.Error(t, err, "a writer is still open")
		require.Zero(t, moved)
	}
	briefly()
	forward(t, db, "late")
	briefly()
	require.NoError(t, newer.Commit())

	_, err := outbox.TakeOver(t.Context(), db, watermill.Forwarder{ConsumerGroup: "typo"})
	require.ErrorContains(t, err, `ConsumerGroup is "typo"`)
	_, err = outbox.TakeOver(t.Context(), db, watermill.Forwarder{Topic: "typo"})
	require.ErrorContains(t, err, "watermill_typo")
	assert.Equal(t, 2, must(outbox.TakeOver(t.Context(), db, watermill.Forwarder{})))
	assert.Equal(t, 0, must(outbox.TakeOver(t.Context(), db, watermill.Forwarder{})))
	assert.Equal(t, []string{"early", "late"}, enqueued(t, url))
}

func takeOverBesideTheForwarder(t *testing.T, url string) {
	db := testenv.Open(t, "pgx", url)
	var mu sync.Mutex
	var forwarded, all []string
	stop := runForwarder(t, db, func(msg *message.Message) error {
		mu.Lock()
		defer mu.Unlock()
		forwarded = append(forwarded, msg.UUID)
		return nil
	})
	for i := range 350 {
		all = append(all, strconv.Itoa(1000+i))
	}
	tx := must(db.Begin())
	forward(t, tx, all...)
	require.NoError(t, tx.Commit())

	var group errgroup.Group
	for range 2 {
		group.Go(func() error {
			_, err := newOutbox().TakeOver(t.Context(), db, watermill.Forwarder{})
			return err
		})
	}
	require.NoError(t, group.Wait())
	stop()
	moved := enqueued(t, url)
	assert.True(t, slices.IsSorted(moved))
	mu.Lock()
	defer mu.Unlock()
	assert.ElementsMatch(t, all, append(moved, forwarded...))
}

func takeOverStopsAtABadMessage(t *testing.T, url string) {
	db := testenv.Open(t, "pgx", url)
	sqlSubscriber(t, db, wmsql.DefaultPostgreSQLSchema{}, forwarderTopic)
	forward(t, db, "1")
	require.NoError(t, sqlPublisher(db, wmsql.DefaultPostgreSQLSchema{}).Publish(forwarderTopic, newMessage("bad", `{"secret":1}`)))
	forward(t, db, "2", "2", "3")
	db = testenv.Open(t, "pgx", url+"&default_query_exec_mode=exec")

	moved, err := newOutbox().TakeOver(t.Context(), db, watermill.Forwarder{})
	require.ErrorContains(t, err, "offset 2: it does not hold a forwarder's envelope")
	assert.Equal(t, 1, moved)

	testenv.Exec(t, url, `DELETE FROM watermill_forwarder_topic WHERE "offset" = 2`)
	_, err = newOutbox().TakeOver(t.Context(), db, watermill.Forwarder{})
	require.ErrorIs(t, err, core.ErrDuplicate)
	require.ErrorContains(t, err, "offset 4")

	testenv.Exec(t, url, `DELETE FROM watermill_forwarder_topic WHERE "offset" = 4`)
	must(newOutbox().TakeOver(t.Context(), db, watermill.Forwarder{}))
	assert.Equal(t, []string{"1", "2", "3"}, enqueued(t, url))
}
