package docs

import (
	"fmt"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"
)

// page is what the tests need of a Markdown file.
type page struct {
	goBlocks, links []string
	anchors         map[string]bool
}

func parsePage(source []byte) page {
	p := page{anchors: map[string]bool{}}
	root := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))
	_ = ast.Walk(root, func(node ast.Node, entering bool) (ast.WalkStatus, error) {
		if !entering {
			return ast.WalkContinue, nil
		}
		switch node := node.(type) {
		case *ast.FencedCodeBlock:
			if language := strings.ToLower(string(node.Language(source))); language == "go" || language == "golang" {
				p.goBlocks = append(p.goBlocks, string(node.Lines().Value(source)))
			}
		case *ast.Link:
			p.links = append(p.links, string(node.Destination))
		case *ast.Image:
			p.links = append(p.links, string(node.Destination))
		case *ast.Heading:
			first := slug(string(node.Lines().Value(source)))
			anchor := first
			for n := 1; p.anchors[anchor]; n++ {
				anchor = fmt.Sprintf("%s-%d", first, n)
			}
			p.anchors[anchor] = true
		}
		return ast.WalkContinue, nil
	})
	return p
}

// slug is the anchor that GitHub gives a heading.
func slug(heading string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == ' ':
			return '-'
		case r == '-' || r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r):
			return unicode.ToLower(r)
		}
		return -1
	}, heading)
}

// flatten drops indentation and blank lines, and puts a line end on each side
// of every line, so that only whole lines can match.
func flatten(code string) string {
	var flat strings.Builder
	for line := range strings.Lines(code) {
		if line = strings.TrimSpace(line); line != "" {
			flat.WriteString("\n" + line)
		}
	}
	return flat.String() + "\n"
}

func TestParsePage(t *testing.T) {
	p := parsePage([]byte("# `Go`, and_SQL\n## Go and_SQL\n\n| a |\n|---|\n| [x](x.md#y) |\n\n" +
		"- ![i](i.png) `[no](no)`\n\n  ```go\n  f()\n  ```\n\n```sh\nls\n```\n"))
	assert.Equal(t, page{[]string{"f()\n"}, []string{"x.md#y", "i.png"}, map[string]bool{"go-and_sql": true, "go-and_sql-1": true}}, p)
	assert.Contains(t, flatten("{\n\ta()\n\n\tb()\n}"), flatten("a()\r\nb()"))
	assert.NotContains(t, flatten("x := a()"), flatten("a()"))
}
