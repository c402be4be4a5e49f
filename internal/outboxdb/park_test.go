package outboxdb_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

// open returns a DB, which the caller closes.
func open(t *testing.T, url string) *outboxdb.DB {
	t.Helper()
	config, err := pg.NewConfig(url)
	require.NoError(t, err)
	schema, err := pg.ParseSchema("")
	require.NoError(t, err)
	return outboxdb.Open(config, schema)
}

func oneOf[T any](random *rand.Rand, values ...T) T { return values[random.IntN(len(values))] }

func TestParkedRowsAreStoredAndCountedHoweverTheyAreGrouped(t *testing.T) {
	t.Parallel()
	const checkpoints, each = 10, 60
	o, random := outboxtest.New(t), rand.New(rand.NewPCG(1, 1))
	testenv.Exec(t, o.URL, `SELECT postern.enqueue('r', 'topic' || i % 2, 'T', '', partition_key => 'key' || i, tenant_id => nullif(i % 3, 0)::text)
		FROM generate_series(1, $1::integer) i`, checkpoints*each)
	db := open(t, o.URL)
	defer db.Close()

	want, c := map[int64]outboxdb.Park{}, outboxdb.Checkpoint{Route: "r", Instance: "i", Lease: time.Minute}
	for range checkpoints {
		c.High, c.Parks = c.High+each, nil
		for _, i := range random.Perm(int(c.High))[:each] {
			p := outboxdb.Park{
				Position: int64(i + 1), Status: oneOf(random, outboxdb.Held, outboxdb.Failed), Line: oneOf(random, 0, random.Int64()),
				Attempts: random.IntN(2), Code: oneOf(random, "", `a "code"`), Key: oneOf(random, "", "", "{made,up}"),
			}
			switch random.IntN(3) {
			case 0:
				p.Until = time.UnixMicro(4e15 + random.Int64N(1e12))
			case 1:
				p.Wait = time.Duration(1+random.IntN(9)) * time.Hour
			}
			c.Parks = append(c.Parks, p)
			p.Code, p.Key = cmp.Or(p.Code, want[p.Position].Code), cmp.Or(p.Key, fmt.Sprint("key", p.Position))
			want[p.Position] = p
		}
		receipt, err := db.Append(t.Context(), &c)
		require.NoError(t, err)
		c.Previous = receipt.Head
	}

	got := map[int64]outboxdb.Park{}
	var (
		p   outboxdb.Park
		due *time.Time
	)
	rows, _ := o.Pool.Query(t.Context(), `SELECT position, status, coalesce(line, 0), attempt_count, coalesce(last_error_code, ''),
		partition_key, next_attempt_at FROM postern.outbox_parked WHERE line IS DISTINCT FROM 0`)
	_, err := pgx.ForEachRow(rows, []any{&p.Position, &p.Status, &p.Line, &p.Attempts, &p.Code, &p.Key, &due}, func() error {
		switch p.Until, p.Wait = (time.Time{}), 0; {
		case due == nil:
		case time.Until(*due) < 10*time.Hour:
			p.Wait = time.Until(*due).Round(time.Hour)
		default:
			p.Until = time.UnixMicro(due.UnixMicro())
		}
		got[p.Position] = p
		return nil
	})
	require.NoError(t, err)
	require.Equal(t, want, got)
	require.Zero(t, testenv.Value[int](t, o.URL, `SELECT count(*) FROM postern.outbox_tally t FULL JOIN (
			SELECT dimension, label, status COLLATE "C", count(*) AS events FROM postern.outbox_parked JOIN postern.outbox USING (position),
			LATERAL (VALUES ('topic', topic COLLATE "C"), ('tenant', coalesce(tenant_id, '')), ('error', coalesce(last_error_code, ''))) d (dimension, label)
			GROUP BY 1, 2, 3) counted USING (dimension, label, status)
		WHERE t.events IS DISTINCT FROM counted.events`))
}
