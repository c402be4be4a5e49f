package throwaway

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
)

// ErrPooled means that a server is reached through a pooler, whose sessions outlast this process.
var ErrPooled = errors.New("the server is behind a pooler")

// sessions are never closed, and are kept from the garbage collector, which would close them.
var sessions sync.Map

// Template returns the name of a new database that fill has filled, for [Copy]. The server
// drops it when this process ends, however it does. Until then it takes two connections.
func Template(server string, fill func(url string) error) (name string, err error) {
	name = newName()
	url, err := withName(server, name)
	if err != nil {
		return "", err
	}
	release, err := dropOnExit(server, name)
	if err != nil {
		return "", err
	}
	if err = create(server, name, "template0", ""); err == nil {
		err = fill(url)
	}
	if err == nil { // A session in it would fail every copy.
		err = execute(server, "ALTER DATABASE "+name+" ALLOW_CONNECTIONS false")
	}
	if err != nil {
		release()
		return "", err
	}
	return name, nil
}

// lastingSQL frees a session of all that would end it early, and is false behind a pooler,
// which gives out process ids of its own.
const lastingSQL = `SELECT count(set_config(name, '0', false)) > 0 FROM pg_settings WHERE pg_backend_pid() = %d AND name IN (
	'statement_timeout', 'lock_timeout', 'transaction_timeout', 'idle_session_timeout', 'client_connection_check_interval')`

// dropOnExit is needed because a library cannot act at the end of a test binary. One session
// holds a lock, and another has sent the DROP behind a wait for that lock. The server answers
// a pipeline only at its end, so it does not notice that the sender has gone.
func dropOnExit(server, name string) (release func(), err error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	var conns []*pgx.Conn
	release = func() {
		sessions.Delete(name)
		for _, conn := range conns {
			_ = conn.PgConn().Conn().Close()
		}
	}
	defer func(release func()) {
		if err != nil {
			release()
		}
	}(release)
	for range 2 {
		conn, err := connect(ctx, server)
		if err != nil {
			return nil, err
		}
		conns = append(conns, conn)
		var direct bool
		if err := conn.QueryRow(ctx, fmt.Sprintf(lastingSQL, conn.PgConn().PID())).Scan(&direct); err != nil {
			return nil, err
		} else if !direct {
			return nil, ErrPooled
		}
	}
	lock := fmt.Sprintf("SELECT pg_advisory_lock(%d)", rand.Int64())
	if _, err := conns[0].Exec(ctx, lock); err != nil {
		return nil, err
	}
	pipeline := conns[1].PgConn().StartPipeline(context.Background())
	for _, sql := range []string{"BEGIN", lock + " /* Postern's tests then drop " + name + " */", "COMMIT", dropSQL(name)} {
		pipeline.SendQueryParams(sql, nil, nil, nil, nil)
	}
	sessions.Store(name, conns)
	return release, pipeline.Sync()
}
