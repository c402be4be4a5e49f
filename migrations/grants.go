package migrations

import (
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/pg"
)

// Access is a kind of work on Postern's tables.
type Access string

// The kinds of access. Give a role one for each kind of work that it does.
const (
	// Writer enqueues events and submits commands.
	Writer Access = "writer"
	// Relay delivers them.
	Relay Access = "relay"
	// Consumer runs an inbox.
	Consumer Access = "consumer"
	// Reader sees everything and changes nothing.
	Reader Access = "reader"
	// Operator repairs. It needs Reader too.
	Operator Access = "operator"
)

// Grants returns the SQL that gives an existing database role the least rights
// that a kind of access needs.
func Grants(schema string, access Access, role string) (string, error) {
	name, err := pg.ParseSchema(schema)
	if role == "" {
		err = errors.New("the role is empty")
	}
	if err := errors.Join(err, pg.CheckIdentifier("the role", role)); err != nil {
		return "", fmt.Errorf("postern: grants: %w", err)
	}
	access = Access(strings.ToLower(string(access)))
	switch access {
	case Writer, Relay, Consumer, Reader, Operator:
	default:
		return "", fmt.Errorf("postern: grants: unknown access %q; use writer, relay, consumer, reader or operator", access)
	}
	grants := "GRANT USAGE ON SCHEMA @schema@ TO @role@;\nGRANT SELECT ON @schema@.schema_version TO @role@;\n" +
		readFile("grants/"+string(access)+".sql")
	// Each part is expanded alone, so that neither name is read as a placeholder.
	parts := strings.Split(grants, "@role@")
	for i, part := range parts {
		parts[i] = name.SQL(part)
	}
	return strings.Join(parts, pgx.Identifier{role}.Sanitize()), nil
}
