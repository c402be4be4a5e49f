package endpoint_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/endpoint"
)

func TestErrorsNameTheCauseButNoSecret(t *testing.T) {
	for raw, want := range map[string]string{
		"":                              "empty",
		"https://u:s3cret%zz@host":      "malformed",
		"https://u:s3cret/x@host":       "malformed",
		"https://u:12/s3cret@host":      "after its host",
		"https://u:a@s3cret#b@host":     "after its host",
		"u:s3cret@host":                 "http:// or https://",
		"https:///path?token=s3cret":    "no host",
		"https://host/\x00?key=s3cret1": "malformed",
	} {
		_, err := endpoint.Parse(raw, "http", "https")
		require.ErrorContains(t, err, want, raw)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}

func TestURLsAsPeopleTypeThem(t *testing.T) {
	for _, raw := range []string{" HTTPS://host/a\r\n", "https://host/a@b", "https://u:p%2F@host:8443/"} {
		u, err := endpoint.Parse(raw, "https")
		require.NoError(t, err, raw)
		assert.Equal(t, "host", u.Hostname())
	}
}
