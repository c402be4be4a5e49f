package dashboard

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAReportIsKeptLongerOnlyOnceItHasBeenSlowTwice(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var c recent[int]
		refresh, reads := &http.Request{Header: http.Header{refreshHeader: {"1"}}}, 0
		for _, want := range []int{1, 2, 2} {
			got, err := c.get(refresh, keepReport, func(context.Context) (int, error) {
				<-time.After(10 * time.Second)
				reads++
				return reads, nil
			})
			require.NoError(t, err)
			assert.Equal(t, want, got)
			<-time.After(5 * time.Second)
		}
	})
}
