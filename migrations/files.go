package migrations

import (
	"embed"
	"io/fs"
)

//go:embed sql/*.sql functions/*.sql grants/*.sql
var files embed.FS

// listFiles returns the paths of the embedded files in a folder, sorted.
func listFiles(folder string) []string {
	paths, _ := fs.Glob(files, folder+"/*.sql") // The pattern is well formed.
	return paths
}

func readFile(path string) string {
	body, _ := files.ReadFile(path) // It is in the binary.
	return string(body)
}
