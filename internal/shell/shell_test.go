package shell_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/shell"
)

func TestAShellReadsTheSameWords(t *testing.T) {
	words := []string{"quotes", "", "two words", "it's", `$HOME "x" \ * ~ !1`, "`true`", "é", "a\n1'", "\u202eid", "\xff7", "no\u00a0break"}
	line := shell.Join(words...)
	assert.NotRegexp(t, "[\n\u202e\u00a0]", line)
	out, err := exec.CommandContext(t.Context(), "bash", "-c", `printf '%s\0' `+line).Output()
	require.NoError(t, err)
	assert.Equal(t, strings.Join(words, "\x00")+"\x00", string(out))
}
