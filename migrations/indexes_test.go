package migrations_test

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/migrations"
)

// An index that was built with other results would miss rows, and duplicates.
func TestIndexKeysNeverChange(t *testing.T) {
	t.Parallel()
	db := testenv.Database(t)
	_, err := migrations.Up(t.Context(), db, "")
	require.NoError(t, err)
	const keys = `SELECT concat_ws(' ', postern.aggregate_key($1, 65543), postern.aggregate_digest('r', 'T', NULL, 'Q', $1, 65543),
		postern.correlation_key(postern.hour_number('2026-01-02 03:04Z'), $1))`
	for _, settings := range []string{"", "&standard_conforming_strings=off&timezone=Asia/Kathmandu&bytea_output=escape"} {
		assert.Equal(t, "5409793613460209671 3b7c169a-51a8-3002-6243-5a5da6f5da7c 2108498472707023", testenv.Value[string](t, db+settings, keys, "zäh \"\\101\n0123456789"))
	}
}

func TestTheRuleForVersionsIsExactAtEachStep(t *testing.T) {
	t.Parallel()
	type event struct {
		route, kind, tenant, aggregateType, aggregate string
		version                                       int64
	}
	db, rest := stopBefore(t, "_outbox_aggregate_index.sql")
	conn, random := connect(t, db), rand.New(rand.NewPCG(1, 2))
	// These would run together, or be read as one another, in a careless encoding.
	names := []string{"a", "aa", "A", `\101`, `\`, `\\`, `"`, `a" : "a`, `a", "a`, "\n", `\n`, "null", "1", "é", "e\u0301"}
	versions := []int64{0, 1, 11, 1 + 1<<16, 1 + 1<<32, math.MaxInt64}
	name := func() string { return names[random.IntN(len(names))] }
	optional := func() string { return []string{"", name()}[random.IntN(2)] }

	tried, stored, duplicates := []event{{"a", "a", "", "", "a", 1}}, map[event]bool{}, 0
	write := func() {
		for range 300 {
			e := tried[random.IntN(len(tried))]
			switch random.IntN(9) {
			case 0:
				e.route = name()
			case 1:
				e.kind = name()
			case 2:
				e.tenant = optional()
			case 3:
				e.aggregateType = optional()
			case 4:
				e.aggregate = name()
			case 5:
				e.version = versions[random.IntN(len(versions))]
			case 6:
				e.tenant, e.aggregateType = e.aggregateType, e.tenant
			case 7:
				e.route, e.kind = e.kind, e.route
			}
			want := e.version != 0 && stored[e]
			var known, added bool
			// An empty tenant or type is stored as null or as it is, by turns.
			require.NoError(t, conn.QueryRow(t.Context(), `
				SELECT EXISTS (SELECT FROM postern.outbox_duplicates($1, '', $2, $3, $4, $5, nullif($6, 0::bigint))),
				       postern.enqueue_row($1, gen_random_uuid()::text, 's', 't', $2, 1, NULL, nullif($3, $7), nullif($4, $7), $5,
				           nullif($6, 0), 'c', NULL, NULL, NULL, NULL, now(), NULL, NULL, '')`,
				e.route, e.kind, e.tenant, e.aggregateType, e.aggregate, e.version, []string{"", "-"}[len(tried)%2]).Scan(&known, &added))
			require.Equal(t, [2]bool{want, !want}, [2]bool{known, added}, "%+v", e)
			if tried, stored[e] = append(tried, e), true; want {
				duplicates++
			}
		}
	}
	write()
	for _, script := range rest[:3] {
		require.NoError(t, apply(t, conn, script))
		write()
	}
	require.NoError(t, apply(t, conn, rest[0]), "a build that is run again")
	testenv.Exec(t, db, `DROP INDEX postern.outbox_aggregate_next`)
	write()
	assert.Greater(t, duplicates, 300)
	assert.Greater(t, len(stored), 300)
}
