package ops

import (
	"slices"

	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/shell"
)

// Command returns a postern command line for the client's schema, quoted for a shell.
func (c *Client) Command(words ...string) string {
	words = slices.Concat([]string{"postern"}, words)
	if c.db.Schema != pg.DefaultSchema {
		words = append(words, "--schema", string(c.db.Schema))
	}
	return shell.Join(words...)
}
