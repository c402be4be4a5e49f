package webhook

import (
	"context"
	"net/netip"
	"testing"

	"code.dny.dev/ssrf"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
)

// Nothing here is dialled.
func TestGuardDecidesByAddress(t *testing.T) {
	t.Parallel()
	strict := newGuard(nil)
	lenient := newGuard([]netip.Prefix{netip.MustParsePrefix("10.1.0.0/16"), netip.MustParsePrefix("fd00:1::/32")})
	decide := func(guard *ssrf.Guardian, address string) error {
		return guard.SafeAddrPort(netip.AddrPortFrom(netip.MustParseAddr(address), 8443))
	}
	for _, address := range []string{
		"0.0.0.0", "127.0.0.1", "127.9.9.9", "10.2.0.1", "172.16.0.1", "192.168.1.1", "100.64.0.1", "169.254.0.1",
		"168.63.129.16", "198.18.0.1", "224.0.0.1", "255.255.255.255",
		"::", "::1", "fe80::1", "fe80::1%eth0", "fd00:2::1", "ff02::1", "::ffff:127.0.0.1", "64:ff9b::7f00:1", "2002:7f00:1::",
	} {
		assert.ErrorIs(t, decide(strict, address), ssrf.ErrProhibitedIP, address)
		assert.ErrorIs(t, decide(lenient, address), ssrf.ErrProhibitedIP, address)
	}
	for _, address := range []string{"10.1.2.3", "fd00:1::1"} {
		assert.ErrorIs(t, decide(strict, address), ssrf.ErrProhibitedIP, address)
		assert.NoError(t, decide(lenient, address), address)
	}
	for _, address := range []string{"11.0.0.1", "172.32.0.1", "2600::1"} {
		assert.NoError(t, decide(strict, address), address)
	}
}

// A process reads its environment's proxy once, so this looks at the setting.
func TestOnlyAFixedURLUsesTheEnvironmentsProxy(t *testing.T) {
	t.Parallel()
	fixed, err := NewTransport(TransportConfig{URL: "http://127.0.0.1"})
	require.NoError(t, err)
	assert.NotNil(t, fixed.connections.Proxy)

	guarded, err := NewTransport(TransportConfig{Endpoint: func(context.Context, *core.Message) (Endpoint, error) { return Endpoint{}, ErrNoEndpoint }})
	require.NoError(t, err)
	assert.Nil(t, guarded.connections.Proxy)
}
