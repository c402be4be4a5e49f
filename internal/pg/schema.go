package pg

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/text"
)

// DefaultSchema is the schema's name unless one is configured.
const DefaultSchema = "postern"

// SchemaVersion is the last migration, which every part of Postern needs.
const SchemaVersion = 42

// ErrOutdated means that the schema is missing or too old.
var ErrOutdated = errors.New("the schema is missing or too old")

var errNeedsGrants = errors.New("a new role or a new release needs the SQL of")

// Schema is a checked, case-sensitive schema name.
type Schema string

// ParseSchema checks a configured name; the empty one means [DefaultSchema].
func ParseSchema(name string) (Schema, error) {
	err := CheckIdentifier("Schema", name)
	if err != nil && text.Trim(name) != name {
		err = fmt.Errorf("%w; remove it, and if a schema of that name exists, rename it with ALTER SCHEMA before you migrate", err)
	}
	return Schema(cmp.Or(name, DefaultSchema)), err
}

// CheckIdentifier refuses a name that PostgreSQL would cut short or not take,
// or that only looks like another.
func CheckIdentifier(field, name string) error { return text.CheckName(field, name, 63) }

// SQL replaces each @schema@ in a statement with the quoted name. At the start
// of a string literal, as in '@schema@.outbox'::regclass, it is escaped for one.
// Each $$ becomes a dollar quote that the name cannot end.
func (n Schema) SQL(statement string) string {
	ident := pgx.Identifier{string(n)}.Sanitize()
	tag := "$$"
	for i := 0; strings.Contains(ident, tag); i++ {
		tag = fmt.Sprintf("$q%d$", i)
	}
	return strings.NewReplacer(
		"'@schema@", "'"+strings.ReplaceAll(ident, "'", "''"),
		"@schema@", ident,
		"$$", tag,
	).Replace(statement)
}

// VersionSQL is a query for the number of the last migration applied.
func (n Schema) VersionSQL() string {
	return n.SQL(`SELECT coalesce(max(version), 0) FROM @schema@.schema_version`)
}

// Require reads the result of [Schema.VersionSQL], and returns [ErrOutdated]
// unless [SchemaVersion] has been applied.
func (n Schema) Require(row Row) error {
	var version int
	if err := row.Scan(&version); err != nil {
		return n.Explain(err)
	}
	if version < SchemaVersion {
		return n.outdated(fmt.Errorf("it is at version %d and needs %d", version, SchemaVersion))
	}
	return nil
}

// Explain turns the error of one of Postern's own statements into [ErrOutdated]
// if it says that a schema, table, column or function does not exist. To a
// missing right it adds the way to get that.
func (n Schema) Explain(err error) error {
	if errors.Is(err, ErrOutdated) || errors.Is(err, errNeedsGrants) {
		return err // A deferred statement's error comes back from each later one.
	}
	switch SQLState(err) {
	case "3F000", "42P01", "42703", "42883":
		return n.outdated(err)
	case "42501":
		return fmt.Errorf("%w; %w: %s", err, errNeedsGrants, n.command("migrate grants ACCESS ROLE"))
	}
	return err
}

func (n Schema) outdated(cause error) error {
	return fmt.Errorf("%w (%w); run: %s", ErrOutdated, cause, n.command("migrate"))
}

func (n Schema) command(words string) string {
	if n != DefaultSchema {
		words += " --schema '" + strings.ReplaceAll(string(n), "'", `'\''`) + "'"
	}
	return "postern " + words
}
