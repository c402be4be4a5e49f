package main

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testsupport/testenv"
)

func TestMain(m *testing.M) {
	testenv.RunRole(roles)
	os.Exit(m.Run())
}

// Clean stops spare this run the wait for leases that a kill leaves behind.
func TestEachQuoteBecomesOneOrder(t *testing.T) {
	require.NoError(t, check(t.Context(), t, 12, func(service *testenv.Child) {
		service.Terminate()
		assert.Zero(t, service.Wait())
	}))
}
