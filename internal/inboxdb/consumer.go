package inboxdb

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/txguard"
)

// Tx is a consumer's transaction, which gives each statement its deadline.
type Tx interface {
	QueryRow(query string, args ...any) pg.Row
	Exec(query string, args ...any) error
}

// Settings are what a consumer's statements depend on.
type Settings struct {
	Schema pg.Schema
	// Name may be a former name of the consumer.
	Name                 string
	SkipStale, HoldEarly bool
	// Idle is how long the server lets a transaction wait for its client. One with
	// a handler gets HandlerTimeout more.
	Idle, HandlerTimeout time.Duration
	// Guard is the one that an admission can open.
	Guard txguard.Opener
}

// Consumer runs the statements of one consumer. It is safe for concurrent use.
type Consumer struct {
	settings Settings
	// placeholders fills in the settings.
	placeholders *strings.Replacer
	expanded     sync.Map // a statement's text, by its template
	versionSQL   string
	admissions   map[admissionForm]string
	// hasLineage says that the consumer has been renamed, or has seeds of its own.
	hasLineage atomic.Bool
}

// NewConsumer does not touch the database.
func NewConsumer(s Settings) *Consumer {
	idle := s.Idle.Milliseconds()
	c := &Consumer{settings: s, placeholders: strings.NewReplacer(
		"@skip_stale@", strconv.FormatBool(s.SkipStale),
		"@hold_early@", strconv.FormatBool(s.HoldEarly),
		"@idle@", fmt.Sprintf("'%d'", idle),
		"@handler_idle@", fmt.Sprintf("'%d'", min(s.HandlerTimeout.Milliseconds()+idle, math.MaxInt32)),
	)}
	c.admissions, c.versionSQL = c.admissionStatements(), s.Schema.VersionSQL()
	return c
}

// presentName stands for the name that the consumer $1 has now. The inbox's
// functions and triggers see to that for whatever is admitted or inserted.
const presentName = `(SELECT @schema@.inbox_present_name($1::text))`

// sql expands a constant template, once.
func (c *Consumer) sql(template string) string {
	statement, ok := c.expanded.Load(template)
	if !ok {
		statement = c.settings.Schema.SQL(c.placeholders.Replace(template))
		c.expanded.Store(template, statement)
	}
	return statement.(string)
}

// LimitIdle returns the first query of a transaction without a handler. The server
// then ends it if this instance freezes, since its locks would stop the others.
func (c *Consumer) LimitIdle() *pg.Query {
	return &pg.Query{SQL: c.sql(`SELECT coalesce(@schema@.inbox_limit_idle(@idle@), '')`), Dest: []any{new(string)}}
}

// Name identifies a message among a consumer's.
type Name struct{ Source, ID string }

// Verdict is what the database says of a message.
type Verdict string

const (
	// Undecided means that it depends on an earlier message of its batch.
	Undecided Verdict = ""
	// Run means that it is recorded as processed, and its handler is to run.
	Run Verdict = "run"
	// Stale means that it is recorded as below its aggregate's version.
	Stale Verdict = "stale"
	// Held means that it has no record yet, and is to be parked.
	Held Verdict = "held"
	// Duplicate means that its name and content are known.
	Duplicate Verdict = "duplicate"
	// Conflict means that its name is known with other content.
	Conflict Verdict = "conflict"
	// Parked means that it is parked as asked.
	Parked Verdict = "parked"
	// First means that it is parked as HELD with nothing before it, and is due.
	First Verdict = "first"
	// Gone means that a parked message is not due, or that another instance has it.
	Gone Verdict = "gone"
	// Lost means that it is claimed, and that the claim before ran out with its call's outcome unknown.
	Lost Verdict = "lost"
	// Forgotten means that it is parked as DEAD, since retention may have deleted its record.
	Forgotten Verdict = "forgotten"
)

func scanVerdict(row pg.Row) (v Verdict, err error) {
	err = row.Scan((*string)(&v))
	return v, err
}

// scanJSON reads many rows as one value, which is all that [Tx] can return. Any further
// columns go into more.
func scanJSON[T any](row pg.Row, more ...any) (rows []T, err error) {
	var list string
	if err = row.Scan(append([]any{&list}, more...)...); err == nil {
		err = json.Unmarshal([]byte(list), &rows)
	}
	return rows, err
}
