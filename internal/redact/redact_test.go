package redact_test

import (
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/lib/pq"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/redact"
	"github.com/postern/postern/internal/testsupport/testenv"
)

const card = "4111111111111111"

func second[T any](_ T, err error) error { return err }

// check wraps err in each way, and wants the card gone and want kept.
func check(t *testing.T, err error, want string) {
	t.Helper()
	require.ErrorContains(t, err, card)
	for _, wrapped := range []error{
		fmt.Errorf("charge: %w", err),
		errors.New("charge: " + err.Error()),
		errors.Join(errors.New("charge: no"), err, err),
	} {
		got := redact.Text(wrapped)
		assert.NotContains(t, got, card)
		assert.Contains(t, got, want)
		assert.Contains(t, got, "charge: ")
	}
}

type talkative struct{}

func (talkative) Scan(v any) error             { return fmt.Errorf("bad %s", v) }
func (talkative) Value() (driver.Value, error) { return nil, errors.New("bad " + card) }

func TestDriverErrorsLoseTheirValues(t *testing.T) {
	t.Parallel()
	ctx, address := t.Context(), testenv.Database(t)
	conn, err := pgx.Connect(ctx, address)
	require.NoError(t, err)
	defer conn.Close(ctx)
	check(t, second(conn.Exec(ctx, `SELECT $1::integer`, struct{ Card string }{card})), "for int4 (OID 23)")
	check(t, second(conn.Exec(ctx, `SELECT $1::integer`, 4111111111111111)), "args[0]")
	check(t, second(conn.Exec(ctx, `SELECT $1`, pgx.QueryExecModeSimpleProtocol, struct{ Card string }{card})), "unable to encode")
	check(t, conn.QueryRow(ctx, `SELECT `+card+` AS n`).Scan(new(int16)), "(col: n)")
	assert.Contains(t, redact.Text(conn.QueryRow(ctx, `SELECT NULL::integer`).Scan(new(int))), "cannot scan NULL into *int")

	for _, name := range []string{"pgx", "postgres"} {
		db, err := sql.Open(name, address)
		require.NoError(t, err)
		defer db.Close()
		exec := func(query string, args ...any) error { return second(db.ExecContext(ctx, query, args...)) }
		scan := func(value string, into any) error {
			return db.QueryRowContext(ctx, `SELECT $1::text`, value).Scan(into)
		}
		check(t, scan(card, new(int16)), "to a int16: value out of range")
		check(t, scan(card, new(bool)), "column index 0")
		check(t, scan(card, talkative{}), "column index 0")
		check(t, scan("{x"+card+"}", new(pq.Int64Array)), "column index 0")
		check(t, exec(`SELECT $1::text`, talkative{}), "[redacted]")
		check(t, exec(`SELECT $1::text::integer`, "a (SQLSTATE 23505) (23505)\n"+card), "SQLSTATE 22P02")
		check(t, exec(`SELECT 1 `+card), "SQLSTATE 42601")
		check(t, exec(`DO $$ BEGIN RAISE 'card % declined', `+card+`; END $$`), "SQLSTATE P0001")

		check(t, exec(`SELECT $1::text::uuid`, card), "invalid input syntax for type uuid")
		for query, want := range map[string]string{
			`SELECT 1/0`:                    "division by zero",
			`SELECT 100::numeric(2)`:        "numeric field overflow",
			`SELECT (VALUES (1), (2))`:      "more than one row",
			`INSERT INTO short VALUES (11)`: "too long for type character varying(1)",
		} {
			require.NoError(t, exec(`CREATE TABLE IF NOT EXISTS short (s varchar(1))`))
			assert.Contains(t, redact.Text(exec(query)), want)
		}

		raised := redact.Text(exec(`DO $$ BEGIN RAISE check_violation USING MESSAGE = '` + card + `'; END $$`))
		assert.NotContains(t, raised, card)
		assert.Contains(t, raised, "(SQLSTATE 23514) in PL/pgSQL function")
		assert.Contains(t, redact.Text(exec(`SELECT FROM missing`)), `relation "missing" does not exist`)
		assert.Contains(t, redact.Text(exec(`DO $$ BEGIN RAISE 'postern: a reason'; END $$`)), "postern: a reason")
	}
}

func TestParserErrorsLoseTheirValues(t *testing.T) {
	t.Parallel()
	compiler := jsonschema.NewCompiler()
	require.NoError(t, compiler.AddResource("s", map[string]any{"pattern": "^a$"}))
	strict := json.NewDecoder(strings.NewReader(`{"` + card + `": 1}`))
	strict.DisallowUnknownFields()
	var numeric struct {
		N int `json:",string"`
	}

	check(t, second(strconv.Atoi(`"x`+card)), "invalid syntax")
	check(t, second(time.Parse(time.DateOnly, card)), `as "2006-01-02"`)
	check(t, second(time.Parse(time.DateOnly, "2020-01-01 "+card)), "extra text")
	check(t, second(time.ParseDuration("x"+card)), "invalid duration")
	check(t, second(time.ParseDuration(card+"x")), "unknown unit")
	check(t, second(netip.ParseAddr(card)), "ParseAddr")
	check(t, json.Unmarshal([]byte(card), new(int8)), "of type int8")
	check(t, json.Unmarshal([]byte(`"`+card+`"`), new(time.Time)), "parsing time")
	check(t, json.Unmarshal([]byte(`{"N": "x`+card+`"}`), &numeric), "struct tag")
	check(t, strict.Decode(&struct{}{}), "unknown field")
	check(t, compiler.MustCompile("s").Validate(card), "jsonschema")
	check(t, second(url.Parse("amqp://me:x"+card+"/y@host")), "invalid port") //nolint:staticcheck // It is meant to be invalid.
	check(t, &url.Error{Op: "Post", URL: "https://host/hook/" + card + "?token=" + card, Err: errors.New("EOF")}, `Post "https://host": EOF`)
	check(t, errors.New("dial redis://me:p@"+card+"@host:6379: refused"), "redis://host:6379: refused")
	check(t, errors.New("Error 1062 (23000): Duplicate entry '"+card+"' for key 'card'"), "Duplicate entry")
	check(t, errors.New("proto:\u00a0(line 1:10): invalid value for int32 field cents: "+card), "int32 field cents")
	check(t, errors.New("host=db password='a "+card+"' user=me"), "user=me")
}

func TestOtherErrorsStayAsTheyAre(t *testing.T) {
	t.Parallel()
	err := errors.New(`order "7" is closed: see https://host/help`)
	assert.Equal(t, err.Error(), redact.Text(err))
	assert.ErrorIs(t, redact.Error(err), err)
	assert.NoError(t, redact.Error(nil))
	assert.Contains(t, redact.Text((*url.Error)(nil)), "nil pointer")
}
