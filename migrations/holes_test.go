package migrations

import (
	"database/sql"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testenv"
)

func TestVersionsMayHaveHoles(t *testing.T) {
	t.Parallel()
	db, err := sql.Open("pgx", testenv.Database(t))
	require.NoError(t, err)
	defer db.Close()

	var scripts []Script
	for _, version := range []int{1, 4, 9} {
		scripts = append(scripts, Script{version, fmt.Sprint(version), fmt.Sprintf("INSERT INTO s.schema_version VALUES (%d)", version)})
	}
	applied, err := up(t.Context(), db, versions{"s"}, scripts[:2])
	require.NoError(t, err)
	require.Equal(t, []string{"1", "4"}, applied)
	applied, err = up(t.Context(), db, versions{"s"}, scripts)
	require.NoError(t, err)
	require.Equal(t, []string{"9"}, applied)
}
