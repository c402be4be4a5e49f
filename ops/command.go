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
		end := slices.Index(append(words, "--"), "--")
		words = slices.Insert(words, end, "--schema", string(c.db.Schema))
	}
	return shell.Join(words...)
}

// flags makes them of pairs of names and values, leaving out the empty values.
func flags(pairs ...string) (words []string) {
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			words = append(words, "--"+pair[0], pair[1])
		}
	}
	return words
}
