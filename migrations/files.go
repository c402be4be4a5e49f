package migrations

import (
	"embed"
	"io/fs"
	"iter"
	"path"
	"strings"
)

//go:embed sql/*.sql functions/*.sql grants/*.sql
var files embed.FS

// eachFile yields the names and bodies of the embedded files that match, sorted by name.
func eachFile(pattern string) iter.Seq2[string, string] {
	return func(yield func(name, body string) bool) {
		names, _ := fs.Glob(files, pattern) // The patterns are well formed.
		for _, name := range names {
			body, _ := files.ReadFile(name) // It is in the binary.
			if !yield(path.Base(name), string(body)) {
				return
			}
		}
	}
}

func joinFiles(pattern, separator string) string {
	var bodies []string
	for _, body := range eachFile(pattern) {
		bodies = append(bodies, body)
	}
	return strings.Join(bodies, separator)
}
