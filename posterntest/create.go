package posterntest

import (
	"context"
	"errors"
	"sync"

	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/throwaway"
	"github.com/postern/postern/migrations"
)

const noSuchDatabase = "3D000"

type templateKey struct{ server, schema string }

// templates has the names of this process's, and "" for a server behind a pooler.
var templates = struct {
	sync.Mutex
	names map[templateKey]string
}{names: map[templateKey]string{}}

// create returns a migrated database. As a rule it is a copy, which costs far less than a migration.
func create(ctx context.Context, server, schema string) (url string, drop func() error, err error) {
	migrate := func(url string) error {
		_, err := migrations.Up(ctx, url, schema)
		return err
	}
	name, err := template(templateKey{server, schema}, migrate)
	if err != nil {
		return "", nil, err
	}
	if name != "" {
		// The template is gone if its session was ended.
		if url, drop, err = throwaway.Copy(server, name, ""); pg.SQLState(err) != noSuchDatabase {
			return url, drop, err
		}
	}
	if url, drop, err = throwaway.Database(server, ""); err != nil {
		return "", nil, err
	}
	if err := migrate(url); err != nil {
		return "", nil, errors.Join(err, drop())
	}
	return url, drop, nil
}

// pooled follows create.
func pooled(server, schema string) bool {
	templates.Lock()
	defer templates.Unlock()
	return templates.names[templateKey{server, schema}] == ""
}

func template(key templateKey, migrate func(url string) error) (name string, err error) {
	templates.Lock()
	defer templates.Unlock()
	name, known := templates.names[key]
	if known {
		return name, nil
	}
	if name, err = throwaway.Template(key.server, migrate); err != nil && !errors.Is(err, throwaway.ErrPooled) {
		return "", err
	}
	templates.names[key] = name
	return name, nil
}
