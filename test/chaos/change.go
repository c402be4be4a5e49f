package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
)

var errOvertaken = errors.New("another command took the version")

// change advances a few keys' rows, and writes their events to both the ledger and
// the outbox. The rows' locks decide each event's place. Half of all commands
// enqueue before they take those, and half give their events no version.
func (w *writer) change(ctx context.Context, tx pgx.Tx, command string, random *rand.Rand) error {
	counts := map[int]int64{}
	for range 1 + random.IntN(6) {
		among := keys
		if random.IntN(10) == 0 {
			among = hotKeys
		}
		counts[random.IntN(among)] = 1 + random.Int64N(11)
	}
	// Commits can overtake each other only on a key that both want at once.
	if random.IntN(3) == 0 {
		counts[random.IntN(contendedKeys)] = 1
	}
	early, versioned := random.IntN(2) == 0, random.IntN(2) == 0
	query := advanceSQL
	if early {
		query = peekSQL
	}
	versions, err := readVersions(ctx, tx, query, counts)
	if err != nil {
		return err
	}
	var events []core.Event
	var entries []entry
	for _, key := range slices.Sorted(maps.Keys(counts)) {
		for i := range counts[key] {
			e, record := newEvent(key, versions[key]+i+1, random)
			if !versioned {
				e.AggregateVersion = 0
			}
			events, entries = append(events, e), append(entries, record)
		}
	}
	w.plant(ctx, events, entries)
	if err := w.outbox.Enqueue(ctx, core.Pgx(tx), events...); err != nil {
		return overtakenIf(early && versioned, err)
	}

	if early {
		// Others get the time to enqueue later and commit sooner.
		testenv.Sleep(ctx, upTo(random, time.Second))
		locked, err := readVersions(ctx, tx, advanceSQL, counts)
		if err != nil {
			return overtakenIf(versioned, err) // In core.BeginFunc the events travel with this.
		}
		if versioned && !maps.Equal(locked, versions) {
			return errOvertaken
		}
		for i, e := range entries {
			if e.Place != 0 {
				entries[i].Place += locked[e.Key] - versions[e.Key]
			}
		}
	}
	return writeLedger(ctx, tx, command, entries)
}

// overtakenIf explains a duplicate of versions that were read with no lock.
func overtakenIf(guessed bool, err error) error {
	if guessed && errors.Is(err, core.ErrDuplicate) {
		return errors.Join(errOvertaken, err)
	}
	return err
}

// Each takes a key and its number of new events, and returns its version before them.
const (
	advanceSQL = `UPDATE aggregate SET version = version + $2::bigint WHERE key = $1 RETURNING version - $2::bigint`
	peekSQL    = `SELECT version FROM aggregate WHERE key = $1 AND $2::bigint > 0`
)

func readVersions(ctx context.Context, tx pgx.Tx, query string, counts map[int]int64) (map[int]int64, error) {
	versions := map[int]int64{}
	for _, key := range slices.Sorted(maps.Keys(counts)) {
		var version int64
		if err := tx.QueryRow(ctx, query, key, counts[key]).Scan(&version); err != nil {
			return nil, err
		}
		versions[key] = version
	}
	return versions, nil
}

func writeLedger(ctx context.Context, tx pgx.Tx, command string, entries []entry) error {
	var columns [4][]int64
	for _, e := range entries {
		for i, value := range [...]int64{e.Fingerprint, int64(e.Key), e.Place, int64(e.Routes)} {
			columns[i] = append(columns[i], value)
		}
	}
	_, err := tx.Exec(ctx, `WITH ran AS (INSERT INTO command VALUES ($1))
		INSERT INTO ledger SELECT * FROM unnest($2::bigint[], $3::bigint[], $4::bigint[], $5::bigint[])`,
		command, columns[0], columns[1], columns[2], columns[3])
	return err
}

// plant sets the cache keys that the events are to unlink. While Redis is away,
// the events do without that route.
func (w *writer) plant(ctx context.Context, events []core.Event, entries []entry) {
	pipe := w.cache.TxPipeline()
	for _, e := range entries {
		if e.Routes&redisRoute != 0 {
			pipe.Set(ctx, cacheKey(e.Fingerprint), "", 0)
			pipe.RPush(ctx, plantedList, cacheKey(e.Fingerprint))
		}
	}
	_, err := pipe.Exec(ctx)
	for i, e := range entries {
		if err != nil {
			entries[i].Routes &^= redisRoute
		} else if e.Routes&redisRoute != 0 {
			events[i].Headers = map[string]string{plantedHeader: cacheKey(e.Fingerprint)}
		}
	}
}

func newEvent(key int, version int64, random *rand.Rand) (core.Event, entry) {
	e := core.Event{ID: core.NewID(), Type: harmless, AggregateType: "KEY", AggregateID: strconv.Itoa(key), AggregateVersion: version}
	place, padding := version, random.IntN(200)
	switch n := random.IntN(2000); {
	case n < len(poisons):
		e.Type = poisons[n]
	case n < 10:
		padding = 40_000 // The relay fetches a large payload apart.
	case n < 20:
		e.AvailableAt, place = time.Now().Add(time.Duration(random.IntN(3000))*time.Millisecond), 0
	case n < 40:
		e.Unordered, place = true, 0
	}
	e.Payload = fmt.Appendf(nil, `{"key":%d,"padding":"%*s"}`, key, padding, "")
	return e, entry{Fingerprint: fingerprint(e.ID, e.Payload), Key: key, Place: place, Routes: routesOf(key)}
}
