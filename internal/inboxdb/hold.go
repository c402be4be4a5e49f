package inboxdb

import (
	"strconv"
	"strings"
)

// Hold parks messages as HELD, in order, in one statement that waits for no handler of
// their keys. Each that is parked is [First] or [Parked]. Pass one that is [Undecided]
// to [Consumer.Park].
func (c *Consumer) Hold(tx Tx, batch []*Arrival, contents []Content) ([]Verdict, error) {
	var letters string
	err := tx.QueryRow(c.sql(`SELECT @schema@.inbox_hold(`+holdParametersSQL+`)`), c.holdArgs(batch, contents)...).Scan(&letters)
	verdicts := make([]Verdict, len(letters))
	for i := range verdicts {
		if verdicts[i] = verdictByInitial[letters[i]]; verdicts[i] == Held {
			verdicts[i] = Parked
		}
	}
	return verdicts, err
}

const holdParametersSQL = `$1::text, $2::text::@schema@.inbox_arrival[], $3::text::timestamptz[],
	$4::text::boolean[], $5::text::jsonb, $6::bytea, $7::text::integer[], $8::text::integer[]`

func (c *Consumer) holdArgs(batch []*Arrival, contents []Content) []any {
	envelopes, starts, lengths := make([]string, len(batch)), make([]string, len(batch)), make([]string, len(batch))
	payloads := []byte{}
	for i, content := range contents {
		envelopes[i], starts[i], lengths[i] = content.Envelope, strconv.Itoa(len(payloads)+1), "NULL"
		if content.Body != nil {
			payloads, lengths[i] = append(payloads, content.Body...), strconv.Itoa(len(content.Body))
		}
	}
	return append(c.arrivalArgs(batch), "["+strings.Join(envelopes, ",")+"]", payloads, plainArray(starts), plainArray(lengths))
}
