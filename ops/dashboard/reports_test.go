package dashboard

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/internal/shell"
)

func TestAFindingsCommandIsSetApartWhole(t *testing.T) {
	t.Parallel()
	for _, route := range []string{"quotes", "it's", "a`b'`c", `a\`, "a\n`"} {
		command := shell.Join("postern", "retry", "--route", route, "--reason", "WHY")
		assert.Equal(t, []phrase{{"It's so: run ", false}, {command, true}, {", or ", false}, {"postern status", true}, {" if it isn't.", false}},
			splitCommands("It's so: run `"+command+"`, or `postern status` if it isn't."))
	}
}
