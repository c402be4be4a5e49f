package txpipe

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyASingleQueryIsPlain(t *testing.T) {
	for _, sql := range []string{
		"SELECT 1", "\n\tupdate t SET a = CASE WHEN b THEN 1 END;\n", "-- name: Pay :exec\r\nInsert INTO t VALUES ('commit')",
	} {
		assert.True(t, Plain(sql), sql)
	}
	for _, sql := range []string{
		"", "COMMIT", "end work", "SELECT 1; COMMIT", "-- select 1\nCOMMIT", "-- x\rCOMMIT --\nselect 1", "-- select 1",
		"/* select */ COMMIT", ";COMMIT", "select", "selected one", "SAVEPOINT s", "SET LOCAL ROLE r",
	} {
		assert.False(t, Plain(sql), sql)
	}
}
