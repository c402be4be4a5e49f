package testenv

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"sync"
)

// templates keeps a process's tests from all filling the same one.
var templates sync.Mutex

// Template returns the name of a database on the shared server that fill has filled, for
// [Clone]. It stays there for other tests and processes, so content must decide all that fill does.
func Template(t TB, content string, fill func(url string)) string {
	t.Helper()
	sum := sha256.Sum256([]byte(content))
	server, name := PostgresURL(t), "postern_template_"+hex.EncodeToString(sum[:8])
	templates.Lock()
	defer templates.Unlock()
	if Value[bool](t, server, `SELECT EXISTS (SELECT FROM pg_database WHERE datname = $1)`, name) {
		return name
	}
	// It gets its name once it is whole. Another process may be first.
	url := Database(t)
	fill(url)
	draft := strings.TrimPrefix(parseURL(t, url).Path, "/")
	Exec(t, server, `ALTER DATABASE `+draft+` ALLOW_CONNECTIONS false`)
	Exec(t, server, `DO $$ BEGIN ALTER DATABASE `+draft+` RENAME TO `+name+`;
		EXCEPTION WHEN duplicate_database OR unique_violation THEN END $$`)
	return name
}

// Clone is [Database] with the contents of a [Template].
func Clone(t TB, template string) string {
	t.Helper()
	return createDatabase(t, template, "")
}
