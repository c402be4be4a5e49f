package pg_test

import (
	"go/scanner"
	"go/token"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// owners gives, for the names of some tables, views and functions, the only folders
// whose statements may use them.
var owners = []struct {
	names   string
	folders []string
}{
	{`outbox|enqueue|cdc_|relay_|reconcile_check|operation_`, []string{"internal/outboxdb"}},
	// A consumer's pause is dated by its operation.
	{`operation\b`, []string{"internal/outboxdb", "internal/inboxdb"}},
	{`inbox_|idempotency_`, []string{"internal/inboxdb"}},
}

// These folders hold no code that users run.
var unshipped = []string{"bench", "examples", "internal/testsupport", "test"}

func TestEachTableHasOneOwner(t *testing.T) {
	t.Parallel()
	root, checked := os.DirFS("../.."), 0
	require.NoError(t, fs.WalkDir(root, ".", func(file string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && (slices.Contains(unshipped, file) || file != "." && file[0] == '.') {
			return fs.SkipDir
		} else if err != nil || !strings.HasSuffix(file, ".go") || strings.HasSuffix(file, "_test.go") {
			return err
		}
		source, err := fs.ReadFile(root, file)
		for _, literal := range stringLiterals(source) {
			checked++
			for i, owner := range owners {
				if !slices.Contains(owner.folders, path.Dir(file)) {
					assert.Empty(t, uses[i].FindString(literal), "%s: this statement belongs in %s", file, owner.folders[0])
				}
			}
		}
		return err
	}))
	require.Greater(t, checked, 1000)
}

// uses has, for each owner, a pattern for one of its names after a schema's.
var uses = func() (patterns []*regexp.Regexp) {
	for _, owner := range owners {
		patterns = append(patterns, regexp.MustCompile(`(@schema@|\$I|\b(FROM|JOIN|INTO|UPDATE|TABLE) \S*)\.(`+owner.names+`)\w*`))
	}
	return patterns
}()

func stringLiterals(source []byte) (literals []string) {
	var s scanner.Scanner
	s.Init(token.NewFileSet().AddFile("", -1, len(source)), source, nil, 0)
	for {
		switch _, kind, literal := s.Scan(); kind { //nolint:exhaustive // The other tokens hold no SQL.
		case token.EOF:
			return literals
		case token.STRING:
			literals = append(literals, literal)
		}
	}
}
