package inboxtest

import (
	"context"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/testenv"
)

const (
	bankRole = "inboxtest-bank"
	fatalID  = "fatal"
	accounts = 10
)

// Roles returns the child processes that [Run] starts.
func Roles(open Open) testenv.Roles {
	return testenv.Roles{bankRole: func(ctx context.Context, args []string) error {
		batchSize, err := strconv.Atoi(args[2])
		if err != nil {
			return err
		}
		source, err := open(args[1], group)
		if err != nil {
			return err
		}
		return runBank(ctx, args[0], source, batchSize)
	}}
}

func newOutbox() (*core.Writer, error) {
	return core.NewWriter(core.WriterConfig{Source: "bank", Routes: []core.Route{{Name: "bookings"}}})
}

// runBank books each deposit and announces it.
func runBank(ctx context.Context, url string, source inbox.Source, batchSize int) error {
	pool, err := openPool(ctx, url, 4)
	if err != nil {
		return err
	}
	defer pool.Close()
	outbox, err := newOutbox()
	if err != nil {
		return err
	}
	cfg := inbox.Config{Name: group, Workers: 3, BatchSize: batchSize}
	consumer, err := inbox.New(inbox.Pgx(pool), cfg, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
		// The sleep keeps transactions open for the kills to land in.
		if _, err := tx.Exec(ctx, `UPDATE account SET balance = balance + $2::text::bigint FROM pg_sleep(0.005) WHERE id = $1`,
			e.Key, string(e.Payload)); err != nil {
			return err
		}
		if e.ID == fatalID {
			os.Exit(3)
		}
		return outbox.Enqueue(ctx, core.Pgx(tx), core.Event{Type: "Booked"})
	})
	if err != nil {
		return err
	}
	return consumer.Run(ctx, source)
}

// bank is a test's side of runBank.
type bank struct {
	*DB
	broker   Broker
	address  string
	deposits int
	balances [accounts]int
}

func newBank(db *DB, b Broker) *bank {
	db.Exec(`CREATE TABLE account AS SELECT n::text AS id, 0::bigint AS balance FROM generate_series(0, ` + strconv.Itoa(accounts-1) + `) n`)
	return &bank{DB: db, broker: b, address: b.Create(db.t, group)}
}

// deposit makes n new deposits.
func (k *bank) deposit(n int) []inbox.Message {
	messages := make([]inbox.Message, n)
	for i := range messages {
		k.deposits++
		k.balances[k.deposits%accounts] += k.deposits
		messages[i] = Message(strconv.Itoa(k.deposits), strconv.Itoa(k.deposits%accounts))
	}
	return messages
}

func (k *bank) publish(messages ...inbox.Message) { k.broker.Publish(k.t, k.address, messages...) }

func (k *bank) start(batchSize int) *testenv.Child {
	return testenv.StartChild(k.t, bankRole, k.URL, k.address, strconv.Itoa(batchSize))
}

func (k *bank) audit() {
	k.WaitCount(k.deposits, `postern.inbox_event WHERE status = 'PROCESSED'`)
	var want []string
	for _, balance := range k.balances {
		want = append(want, strconv.Itoa(balance))
	}
	assert.Equal(k.t, want, k.Strings(`SELECT balance::text FROM account ORDER BY id::integer`))
	assert.Equal(k.t, k.deposits, k.Count("postern.outbox"), "follow-up events")
	assert.Equal(k.t, k.deposits, k.Count("(SELECT DISTINCT causation_id FROM postern.outbox) causes"))
}

func databaseStopsConsumerKilled(t *testing.T, b Broker) {
	server := testenv.StartPostgres(t)
	k := newBank(At(t, server.URL), b)
	k.publish(k.deposit(200)...)
	child := k.start(1)
	k.WaitCount(20, "postern.inbox_event")
	server.Kill()
	k.publish(k.deposit(20)...)
	child.Kill()
	k.start(1)
	server.Start()
	k.Pool.Reset()
	k.audit()
	assert.Zero(t, k.Count(`postern.inbox_event WHERE attempt_count > 1`))
}

func messageExitsTheProcess(t *testing.T, b Broker) {
	k := newBank(New(t), b)
	fatal := Message(fatalID, "none")
	fatal.Body = []byte("0")
	k.publish(append(append(k.deposit(10), fatal), k.deposit(20)...)...)
	child, restarts := k.start(1), 0
	for parked := false; !parked; {
		testenv.Eventually(t, "the process to exit or the message to be parked", func() bool {
			select {
			case <-child.Exited():
				return true
			default:
				parked = k.Count("postern.inbox_parked WHERE status = 'DEAD'") > 0
				return parked
			}
		})
		if !parked {
			if restarts++; restarts > 6 {
				t.Fatal("the message is still not parked")
			}
			child = k.start(1)
		}
	}
	k.audit()
	assert.Equal(t, []string{"fatal DEAD crash"}, k.Strings(`SELECT concat_ws(' ', event_id, status, last_error_code) FROM postern.inbox_parked`))
}

// randomKills sends every event three times to three processes, one of which
// batches.
func randomKills(t *testing.T, b Broker) {
	const kills = 3
	k, random := newBank(New(t), b), rand.New(rand.NewPCG(4, 2))
	batchSizes := []int{1, 1, 8}
	var children []*testenv.Child
	for _, size := range batchSizes {
		children = append(children, k.start(size))
	}
	for range kills {
		before := k.deposits
		fresh := k.deposit(80)
		for range 3 {
			k.publish(fresh...)
		}
		k.WaitCount(before+1, "postern.inbox_event")
		time.Sleep(time.Duration(random.IntN(40)) * time.Millisecond)
		// A random one or two, so that some kill hits whichever is working.
		for _, i := range random.Perm(len(children))[:1+random.IntN(2)] {
			children[i].Kill()
			children[i] = k.start(batchSizes[i])
		}
	}
	k.WaitCount(k.deposits, `postern.inbox_event WHERE duplicate_count >= 2`)
	k.audit()
}
