package outboxtest

import (
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/migrations"
)

// templates has the name of each schema's template.
var templates sync.Map

// Database returns the URL of a new database on the shared server, migrated in a
// schema. It is a copy of a template, which costs a tenth of a migration.
func Database(t testing.TB, schema string) string {
	t.Helper()
	template, ok := templates.Load(schema)
	if !ok {
		scripts, err := migrations.Scripts(schema)
		require.NoError(t, err)
		var content strings.Builder
		for _, script := range scripts {
			content.WriteString(script.SQL)
		}
		template = testenv.Template(t, content.String(), func(url string) { migrate(t, url, schema) })
		templates.Store(schema, template)
	}
	return testenv.Clone(t, template.(string))
}

func migrate(t testing.TB, url, schema string) {
	t.Helper()
	_, err := migrations.Up(t.Context(), url, schema)
	require.NoError(t, err)
}
