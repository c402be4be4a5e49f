package migrations

import (
	"embed"
	"io/fs"
	"path"
)

//go:embed sql/*.sql functions/*.sql grants/*.sql
var files embed.FS

// eachFile visits the embedded files that match, in the order of their names.
func eachFile(pattern string, visit func(name, body string) error) error {
	names, err := fs.Glob(files, pattern)
	if err != nil {
		return err
	}
	for _, name := range names {
		body, err := files.ReadFile(name)
		if err != nil {
			return err
		}
		if err := visit(path.Base(name), string(body)); err != nil {
			return err
		}
	}
	return nil
}
