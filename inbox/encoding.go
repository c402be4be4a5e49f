package inbox

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/text"
)

const (
	// untranslatable is the SQLSTATE for text that the database's encoding cannot hold.
	untranslatable = "22P05"
	// unconvertible is what SQL_ASCII answers to a JSON escape outside ASCII.
	unconvertible = "0A000"
)

// refusesText reports an error that must not pass for an outage.
func refusesText(err error) bool {
	state := pg.SQLState(err)
	return state == untranslatable || state == unconvertible
}

// makeStorable makes a batch fit to store in a database that is not in UTF-8, and has
// refused some of its text. It reports whether that changed anything.
func (c *Consumer) makeStorable(ctx context.Context, batch []*task) (changed bool) {
	for _, t := range batch {
		changed = c.replaceRefused(ctx, &t.arrival) || changed
		if t.alias != nil {
			changed = c.replaceRefused(ctx, &t.alias.Arrival) || changed
		}
		if t.failure != nil {
			f := *t.failure
			f.code, f.message = pg.ASCII(f.code), pg.ASCII(f.message)
			t.failure, changed = &f, changed || f != *t.failure
		}
		t.asciiOnly, changed = true, changed || !t.asciiOnly
	}
	return changed
}

func (c *Consumer) replaceRefused(ctx context.Context, a *inboxdb.Arrival) (changed bool) {
	for _, field := range []*string{
		&a.Source, &a.ID, &a.Type, &a.Key, &a.Tenant, &a.AggregateID, &a.Correlation, &a.Broker, &a.Topic,
	} {
		// Each is judged alone, so that a repeat always gets the same name.
		if c.refuses(ctx, *field) {
			*field, changed = fmt.Sprintf("%s%x", text.DigestMark, sha256.Sum256([]byte(*field))), true
		}
	}
	if c.refuses(ctx, a.Aggregate) {
		a.Aggregate, changed = pg.ASCII(a.Aggregate), true // It stays JSON.
	}
	return changed
}

func (c *Consumer) refuses(ctx context.Context, value string) bool {
	return pg.ASCII(value) != value &&
		pg.SQLState(c.inTx(ctx, func(tx *transaction) error { return tx.Exec(`SELECT $1::text`, value) })) == untranslatable
}

// JSON escapes two characters that jsonb would then have to convert.
var separators = strings.NewReplacer(`\\`, `\\`, `\u2028`, "\u2028", `\u2029`, "\u2029")

// content returns the message as it is stored, with all in its envelope that is not
// ASCII percent-encoded if the database has refused it.
func (t *task) content() (inboxdb.Content, error) {
	stored, err := marshalStored(&t.message)
	if !t.asciiOnly {
		return inboxdb.Content{Envelope: stored, Body: t.message.Body}, err
	}
	var ascii []byte
	for _, b := range []byte(separators.Replace(stored)) {
		if b < utf8.RuneSelf {
			ascii = append(ascii, b)
		} else {
			ascii = fmt.Appendf(ascii, "%%%02X", b)
		}
	}
	return inboxdb.Content{Envelope: string(ascii), Body: t.message.Body}, err
}
