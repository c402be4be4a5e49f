package docs

import (
	"io/fs"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var repository = os.DirFS("../..")

// readAll returns the repository's files with an extension, by path.
func readAll(t *testing.T, extension string) map[string][]byte {
	files := map[string][]byte{}
	require.NoError(t, fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
		case entry.IsDir() && name != "." && strings.HasPrefix(entry.Name(), "."):
			err = fs.SkipDir
		case path.Ext(name) == extension:
			files[name], err = fs.ReadFile(repository, name)
		}
		return err
	}))
	require.NotEmpty(t, files)
	return files
}

func TestGoBlocksComeFromGoFiles(t *testing.T) {
	var sources []string
	for _, source := range readAll(t, ".go") {
		sources = append(sources, flatten(string(source)))
	}
	for name, source := range readAll(t, ".md") {
		for _, block := range parsePage(source).goBlocks {
			flat := flatten(block)
			if !slices.ContainsFunc(sources, func(source string) bool { return strings.Contains(source, flat) }) {
				t.Errorf("%s: no .go file has these lines; put them in an Example:\n%s", name, block)
			}
		}
	}
}

func TestRelativeLinksResolve(t *testing.T) {
	pages := map[string]page{}
	for name, source := range readAll(t, ".md") {
		pages[name] = parsePage(source)
	}
	for name, p := range pages {
		for _, link := range p.links {
			u, err := url.Parse(link)
			if !assert.NoError(t, err, name) || u.Scheme != "" || u.Host != "" {
				continue
			}
			target := name
			if u.Path != "" {
				target = path.Join(path.Dir(name), u.Path)
			}
			if _, err := fs.Stat(repository, target); err != nil {
				t.Errorf("%s: the link %s leads to no file", name, link)
			} else if linked, ok := pages[target]; ok && u.Fragment != "" && !linked.anchors[u.Fragment] {
				t.Errorf("%s: the link %s leads to no heading", name, link)
			}
		}
	}
}
