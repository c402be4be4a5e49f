package main

import (
	"encoding/binary"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/ops"
)

const (
	posternOwnTx = "postern-own-tx"
	lifeWarmUp   = 500
	lifeEvents   = 12_000
)

func init() {
	register(scenario{name: "life", systems: lives(life{events: lifeEvents}), targets: []target{
		{atLeast: 1.15},
		{system: posternOwnTx, atLeast: 1, against: "skip-locked"},
		{system: posternOwnTx, atLeast: 1, against: "watermill"},
	}})
	register(scenario{name: "life/1ms-away", systems: lives(life{events: 6000, distance: time.Millisecond}), targets: []target{{atLeast: 1.7}}})
}

// life follows events from their business transactions, through the system's
// relay, to their removal.
type life struct {
	events   int
	distance time.Duration
	// checkpoint makes the server take one just before the measured events.
	checkpoint bool
	// aged says that the table is full, and its oldest events are the ones to remove.
	aged bool
}

func lives(l life) systems {
	all := withPeers(posternOutbox(posternOnBeginFunc), l.of)
	all[posternOwnTx], all["skip-locked-delete"] = l.of(posternOutbox(posternOnPgx)), l.of(deletingOutbox)
	return all
}

func (l life) of(o outbox) func(*run) {
	return func(r *run) {
		r.distance, r.gather = l.distance, r.gathering()
		url, write := o.open(r)
		var stored int
		if l.aged {
			stored = testenv.Value[int](r, url, "SELECT max(position) FROM "+o.table)
		}
		first := stored + lifeWarmUp
		b := scattered(first + r.size(l.events))
		t := newTally(b, false) // No two events share a key.
		t.count = stored
		o.relay(r, r.reach(url), t.watch(discard))
		r.writeEach(write, b, stored, first)
		r.until("the first events", func() bool { return t.progress(r) == first })
		if l.checkpoint {
			r.exec(url, "CHECKPOINT")
		}

		n, wal := b.events-first, r.watchWAL(url)
		m, began := r.startMeter(), time.Now()
		if l.checkpoint {
			early := min(n, lifeEvents)
			r.writeEach(write, b, first, first+early)
			defer r.measure("wal-at-first", wal()/float64(early), "bytes/event")
			first += early
		}
		r.writeEach(write, b, first, b.events)
		t.wait(r)
		elapsed := time.Since(began)
		if l.aged {
			r.removeOldest(o, url, n)
		} else {
			r.remove(o, url)
		}
		m.finish(n, elapsed)
		r.measure("wal", wal()/float64(n), "bytes/event")
	}
}

// gathering returns the pause with which the peers' relays leave the most to their writers.
func (r *run) gathering() time.Duration {
	return time.Duration(r.tuned("gather-ms", 20)) * time.Millisecond
}

// scattered returns events whose aggregate and correlation ids are random UUIDs.
func scattered(events int) backlog {
	random := func(seed int) string {
		var id uuid.UUID
		binary.BigEndian.PutUint64(id[:], scatter(2*seed))
		binary.BigEndian.PutUint64(id[8:], scatter(2*seed+1))
		return id.String()
	}
	return backlog{events: events, name: "scattered", edit: func(i int, m *core.Message) {
		m.AggregateID, m.CorrelationID = random(2*i), random(2*i+1)
		m.Key = m.Tenant + ":" + m.AggregateID
	}}
}

// writeEach has 16 writers commit a range of events, one to a transaction.
func (r *run) writeEach(write writer, b backlog, from, to int) {
	var taken atomic.Int64
	r.parallel(writerConnections, func(int) {
		for {
			i := from + int(taken.Add(1)) - 1
			if i >= to {
				return
			}
			r.must(write(r.ctx, b.key(i), []*core.Message{b.message(i)}))
		}
	})
}

// remove deletes the delivered events, and vacuums their table. A peer's are
// deleted by one statement, which is the least that it could do.
func (r *run) remove(o outbox, url string) {
	if ours(r.system) {
		c := opsClient(r, url)
		r.until("retention", func() bool {
			testenv.Sleep(r.ctx, 150*time.Millisecond) // It follows the relay's checkpoints.
			_, err := c.Retain(r.ctx, ops.Cleanup{Outbox: time.Microsecond, Reason: "benchmark", Confirm: func([]string) bool { return true }})
			r.must(err)
			return testenv.Value[int](r, url, "SELECT count(*) FROM "+o.table) <= 1 // The newest row stays.
		})
	} else {
		// The lock keeps it from a deadlock with a relay that is still marking its last rows.
		r.exec(url, "LOCK "+o.table+"; DELETE FROM "+o.table)
	}
	r.exec(url, "VACUUM (TRUNCATE false) "+o.table)
}

// watchWAL returns a function that says how many bytes of WAL the server has written since.
func (r *run) watchWAL(url string) (written func() float64) {
	position := func() int {
		return testenv.Value[int](r, url, "SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint")
	}
	before := position()
	return func() float64 { return float64(position() - before) }
}
