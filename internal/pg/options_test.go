package pg_test

import (
	"crypto/tls"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/testsupport/testenv"
)

func show(t *testing.T, connection, setting string) (value string) {
	t.Helper()
	config, err := pg.NewConfig(connection)
	require.NoError(t, err)
	conn, err := config.Connect(t.Context())
	require.NoError(t, err)
	defer conn.Close(t.Context())
	require.NoError(t, conn.QueryRow(t.Context(), "SHOW "+setting).Scan(&value))
	return value
}

func TestLibpqOptionsConnect(t *testing.T) {
	t.Parallel()
	direct := testenv.Database(t)
	options := strings.Fields(`keepalives=1 keepalives_idle=30 keepalives_interval=5 keepalives_count=3 tcp_user_timeout=9000
		fallback_application_name=spare gssencmode=disable gsslib=gssapi gssdelegation=0 krbsrvname=postgres sslcompression=0
		sslcrl= requiressl=0 ssl_min_protocol_version=TLSv1.2 ssl_max_protocol_version=TLSv1.3 load_balance_hosts=random
		replication=false client_encoding=auto channel_binding=prefer sslcertmode=allow oauth_scope=x hostaddr=127.0.0.1 sslmode=disable`)
	for _, raw := range []string{direct, testenv.ViaPgBouncer(t, direct)} {
		u, err := url.Parse(raw)
		require.NoError(t, err)
		u.RawQuery = strings.Join(options, "&")
		password, _ := u.User.Password()
		keywords := fmt.Sprintf("port=%s dbname=%s user=%s password='%s' %s", u.Port(), strings.TrimPrefix(u.Path, "/"), u.User.Username(), password,
			strings.Replace(strings.Join(options, " "), "sslcrl=", "sslcrl=''", 1))
		for _, connection := range []string{"\ufeff" + u.String() + "\u200b\r\n", keywords, keywords + " host=localhost keepalives=0"} {
			assert.Equal(t, "spare", show(t, connection, "application_name"))
		}
	}
}

func TestOptionsThatProtectAreObeyedOrRefusedByName(t *testing.T) {
	t.Parallel()
	for _, option := range []string{
		"sslcrl=root.crl", "sslcrldir=crls", "requirepeer=postgres", "gssencmode=require", "requiressl=1",
		"ssl_min_protocol_version=SSLv3", "replication=database", "hostaddr=localhost", "keepalives_idle=soon",
	} {
		name, _, _ := strings.Cut(option, "=")
		for _, connection := range []string{"postgres://u:hunter2@localhost/d?" + option, "host=localhost password=hunter2 " + option} {
			_, err := pg.NewConfig(connection)
			require.ErrorContains(t, err, "option "+name+" ")
			assert.NotContains(t, err.Error(), "hunter2")
		}
	}

	config, err := pg.NewConfig("host=localhost hostaddr=127.0.0.2 sslmode=verify-full requiressl=1 ssl_min_protocol_version=TLSv1.3")
	require.NoError(t, err)
	assert.EqualValues(t, tls.VersionTLS13, config.TLSConfig.MinVersion)
	assert.Equal(t, "localhost", config.TLSConfig.ServerName)
	addresses, err := config.LookupFunc(t.Context(), "localhost")
	require.NoError(t, err)
	assert.Equal(t, []string{"127.0.0.2"}, addresses)
}

func TestEnvironmentCannotAskForProtectionInVain(t *testing.T) {
	t.Setenv("PGGSSENCMODE", "require")
	_, err := pg.NewConfig("host=localhost")
	require.ErrorContains(t, err, "gssencmode, from PGGSSENCMODE,")
	config, err := pg.NewConfig("host=localhost gssencmode=disable")
	require.NoError(t, err)
	_, err = pg.NewConfig(config.ConnConfig)
	require.NoError(t, err)
}

func TestConnectionsSpeakUTF8(t *testing.T) {
	t.Parallel()
	latin1 := testenv.EncodedDatabase(t, "LATIN1")
	u, err := url.Parse(latin1)
	require.NoError(t, err)
	u.RawQuery = "sslmode=disable&Client_Encoding=LATIN1&options=-c%20client_encoding%3DLATIN1"
	for _, connection := range []string{latin1, testenv.ViaPgBouncer(t, latin1), u.String()} {
		assert.Equal(t, "UTF8", show(t, connection, "client_encoding"))
	}
}

func TestConnectionsHaveTheFormatsThatPgxReads(t *testing.T) {
	t.Parallel()
	db := testenv.Database(t)
	alter := "ALTER DATABASE " + testenv.Value[string](t, db, "SELECT current_database()")
	testenv.Exec(t, db, alter+" SET DateStyle = 'German, DMY';"+alter+" SET standard_conforming_strings = off")
	for _, connection := range []string{db, testenv.ViaPgBouncer(t, db), db + "&datestyle=SQL"} {
		assert.Contains(t, show(t, connection, "DateStyle"), "ISO")
		assert.Equal(t, "on", show(t, connection, "standard_conforming_strings"))
	}
}
