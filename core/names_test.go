package core_test

import (
	"fmt"
	"testing"
	"unicode"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/internal/text"
)

func TestNamesWithInvisibleEndsAreRefused(t *testing.T) {
	t.Parallel()
	o := outboxtest.New(t)
	routes := []core.Route{{Name: "r"}}
	writer, err := core.NewWriter(core.WriterConfig{Source: "s", Routes: routes})
	require.NoError(t, err)
	for _, name := range []string{"x\r", "\ufeffx", "x\u200b", "\u00a0x", "x\t", "x "} {
		for _, cfg := range []core.WriterConfig{
			{Schema: name, Source: "s", Routes: routes}, {Source: name, Routes: routes},
			{Source: "s", Routes: []core.Route{{Name: name}}}, {Source: "s", Routes: []core.Route{{Name: "r", Topic: name}}},
		} {
			_, err := core.NewWriter(cfg)
			require.ErrorContains(t, err, fmt.Sprintf("%+q begins or ends with an invisible character", name))
		}
		require.ErrorIs(t, pgx.BeginFunc(t.Context(), o.Pool, func(tx pgx.Tx) error {
			return writer.Enqueue(t.Context(), core.Pgx(tx), core.Event{Type: name})
		}), core.ErrInvalid)
		for _, args := range []string{"$1, 't', 'T', ''", "'r', $1, 'T', ''", "'r', 't', $1, ''", "'r', 't', 'T', '', source => $1"} {
			_, err := o.Pool.Exec(t.Context(), "SELECT postern.enqueue("+args+")", name)
			require.ErrorContains(t, err, "invisible character")
		}
	}
	_, err = o.Pool.Exec(t.Context(), "SELECT postern.enqueue('a b', 'voilà', '❤️', '', aggregate_id => ' 1 ')")
	require.NoError(t, err)
}

func TestGoAndSQLAgreeOnWhatIsInvisible(t *testing.T) {
	t.Parallel()
	var candidates, want []int32
	for r := rune(1); r < 0xE0200; r++ {
		if unicode.IsSpace(r) || unicode.IsControl(r) {
			require.True(t, text.Invisible(r), "%U", r)
		}
		if r < 0x3200 || r >= 0xFE00 && r <= 0xFFFF || r >= 0xE0000 {
			candidates = append(candidates, r)
		}
		if text.Invisible(r) {
			want = append(want, r)
		}
	}
	assert.Equal(t, want, testenv.Value[[]int32](t, outboxtest.New(t).URL, `SELECT array_agg(r ORDER BY r) FROM unnest($1::integer[]) r
		WHERE postern.name_problem('', 'x' || chr(r)) IS NOT NULL`, candidates))
}
