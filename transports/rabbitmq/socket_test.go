package rabbitmq

import (
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestGatheredWritesLeaveAsOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours, theirs := net.Pipe()
		s := newSocket(ours)
		go s.gather(func() {
			_, _ = s.Write([]byte("a"))
			_, _ = s.Write([]byte("b"))
		})
		got := make([]byte, 8)
		n, err := theirs.Read(got)
		require.NoError(t, err)
		assert.Equal(t, "ab", string(got[:n]))
	})
}

func TestPausedSocketReadsNothingAndThenForgivesTheSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours, theirs := net.Pipe()
		s := newSocket(ours)
		require.NoError(t, s.SetReadDeadline(time.Now().Add(time.Second)))
		read := make(chan error)
		require.NoError(t, s.pause(func() error {
			go func() {
				_, err := s.Read(make([]byte, 1))
				read <- err
			}()
			require.NoError(t, theirs.SetWriteDeadline(time.Now().Add(time.Hour)))
			_, err := theirs.Write([]byte("a"))
			assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
			return theirs.SetWriteDeadline(time.Time{})
		}))
		_, err := theirs.Write([]byte("a"))
		require.NoError(t, err)
		assert.NoError(t, <-read)
	})
}
