package telemetry_test

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testsupport/testenv"
)

func TestAlertRules(t *testing.T) {
	t.Parallel()
	output, err := exec.CommandContext(t.Context(), testenv.Tool(t, "promtool"), "test", "rules", "testdata/alerts_test.yml").CombinedOutput()
	require.NoError(t, err, "%s", output)

	read := func(name string) string {
		content, err := os.ReadFile(name)
		require.NoError(t, err)
		return string(content)
	}
	rules := strings.Split(read("alerts.yml"), "- alert: ")[1:]
	require.NotEmpty(t, rules)
	for _, rule := range rules {
		name, _, _ := strings.Cut(rule, "\n")
		assert.Contains(t, read("testdata/alerts_test.yml"), "- alertname: "+name+"\n")
		runbook := regexp.MustCompile(`runbook_url: \S+/docs/runbooks\.md#(\S+)`).FindStringSubmatch(rule)
		require.NotNil(t, runbook, "%s links no runbook", name)
		assert.Regexp(t, "(?im)^## "+strings.ReplaceAll(runbook[1], "-", " ")+"$", read("../../docs/runbooks.md"))
	}
}
