package inboxdb

// Knows reports whether the consumer has a record of a message, or the tombstone of
// one, with that name and payload. otherTopic leaves out records from its own topic.
func (c *Consumer) Knows(tx Tx, a *Arrival, otherTopic bool) (known bool, err error) {
	// The row is under the consumer's present name, or is copied there.
	var consumer string
	err = tx.QueryRow(c.sql(`SELECT @schema@.inbox_enter($1::text, ARRAY[$2::text], ARRAY[$3::text])`), c.settings.Name, a.Source, a.ID).Scan(&consumer)
	if err != nil {
		return false, err
	}
	err = tx.QueryRow(c.sql(`SELECT EXISTS (SELECT FROM @schema@.inbox_event
		WHERE event_id = $1::text AND consumer = $2::text AND source_service = $3::text AND payload_hash = $4::bytea
			AND NOT ($5::boolean AND coalesce(topic, '') = $6::text))
		OR EXISTS (SELECT FROM @schema@.inbox_forgotten($2::text, $3::text, $1::text, $7::text, $8::text, $4::bytea, NULL) r WHERE r = 'duplicate')`),
		a.ID, consumer, a.Source, a.hash(), otherTopic, a.Topic, a.Type, a.Tenant).Scan(&known)
	return known, err
}
