package outboxdb

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestShortTransactionIDsWidenAcrossWraparound(t *testing.T) {
	const epoch = 1 << 32
	for _, near := range []uint64{epoch - 3, epoch, epoch + 3, 5*epoch + 1<<31} {
		for _, full := range []uint64{near - 1<<30, near - 10, near, near + 10} {
			require.Equal(t, full, widen(uint32(full), near))
		}
	}
}
