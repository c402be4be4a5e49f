package wire_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/wire"
)

func TestOnlyAnEnvelopesOwnMembersCount(t *testing.T) {
	t.Parallel()
	envelope := func(members int) []byte {
		many := 2 * wire.MaxMembers
		body := []byte(`{"id":"\\","note":"\"}` + strings.Repeat(",", many) + `","data":[{"a":"]"}` + strings.Repeat(",0", many) + `]`)
		for i := 3; i < members; i++ {
			body = fmt.Appendf(body, `,"x%d":1`, i)
		}
		return append(body, '}')
	}
	for _, reading := range []wire.Reading{wire.Current, wire.Format1, wire.Format1Webhook} {
		headers := []wire.Header{{Name: wire.ContentType, Value: wire.EnvelopeType}}
		e, err := wire.Decode(wire.Message{Body: envelope(wire.MaxMembers)}, headers, reading)
		require.NoError(t, err)
		assert.Len(t, e.Headers, wire.MaxMembers-2)

		e, err = wire.Decode(wire.Message{Body: envelope(wire.MaxMembers + 1)}, headers, reading)
		require.ErrorContains(t, err, "limit of 1000 attributes")
		assert.Empty(t, e.Headers)
	}
}

func TestMessageWithTooManyHeadersIsRefusedUnderItsName(t *testing.T) {
	t.Parallel()
	headers := make([]wire.Header, wire.MaxHeaders)
	for i := range headers {
		headers[i].Name = fmt.Sprint("ce_x", i)
	}
	e, err := wire.Decode(wire.Message{}, headers, wire.Current)
	require.NoError(t, err)
	assert.Len(t, e.Headers, wire.MaxHeaders)

	e, err = wire.Decode(wire.Message{}, append(headers, wire.Header{Name: "ce_id", Value: "7"}), wire.Current)
	require.ErrorIs(t, err, wire.ErrTooManyHeaders)
	assert.Equal(t, "7", e.ID)
	assert.Empty(t, e.Headers)
}
