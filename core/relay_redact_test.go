package core_test

import (
	"context"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
)

func TestATransportErrorLosesItsValueAndEndsWithSuccess(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var mended atomic.Bool
	r.route.Retry = core.RetryPolicy{Backoff: []time.Duration{200 * time.Millisecond}}
	r.route.Transport = core.TransportFunc(func(_ context.Context, batch []*core.Message) []error {
		if mended.Load() {
			return make([]error, len(batch))
		}
		_, err := strconv.Atoi("secret")
		return slices.Repeat([]error{core.Retryable(err)}, len(batch))
	})
	r.add("a1")
	r.start()
	r.WaitStatus("a1", "FAILED")
	require.Equal(t, "strconv.Atoi: parsing [redacted]: invalid syntax", r.column("a1", "last_error_message"))
	mended.Store(true)
	r.WaitStatus("a1", "PUBLISHED")
	require.Equal(t, "(retryable,)", r.column("a1", "last_error_code, last_error_message"))
}
