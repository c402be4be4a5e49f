package ops_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/ops"
)

func TestAPauseThatMayStopNothingOrEverythingSaysSo(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	putFor(r, "Acme", "a1")
	notes := func(target ops.Target) string {
		target.Route = "main"
		result, err := r.Client.Pause(t.Context(), target, ops.Audit{DryRun: true})
		require.NoError(t, err)
		return strings.Join(result.Notes, " ")
	}
	for _, target := range []ops.Target{{}, {Tenant: "Acme"}, {Lane: "main"}, {Lane: "main/Acme"}} {
		assert.Empty(t, notes(target), target)
	}
	for target, want := range map[ops.Target]string{
		{Tenant: "acme"}:    `There is a tenant "Acme".`,
		{Lane: "Acme"}:      `There is a tenant "Acme".`,
		{Lane: "main/acme"}: `There is a lane "main/Acme".`,
		{Tenant: "other"}:   "Check its spelling.",
	} {
		assert.Contains(t, notes(target), "may stop nothing. "+want)
	}

	putFor(r, "", "b1")
	assert.Contains(t, notes(ops.Target{Lane: "main"}), `for every tenant, such as "Acme"`)
	assert.Empty(t, notes(ops.Target{Lane: "main/Acme"}))

	r.Inbox.Exec(`INSERT INTO postern.outbox_checkpoint (route, n, token, holder, lease_until, high_water, last_line, created_at)
		VALUES ('main', 1, 1, 'old', now() + interval '1 hour', 0, 0, now() - interval '4 s')`)
	assert.Contains(t, notes(ops.Target{Tenant: "Acme"}), "stops the whole route")
	r.Inbox.Exec(`INSERT INTO postern.outbox_report (route, holder, reported_at) VALUES ('main', 'old', now())`)
	assert.Empty(t, notes(ops.Target{Tenant: "Acme"}))
}
