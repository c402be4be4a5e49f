package inboxdb

// KnowsAlias reports whether the consumer has a record or a tombstone with the name
// and payload of a, which is another reading of a message that tx has admitted or
// parked. byNaming counts only webhooks whose id was read in a's way.
func (c *Consumer) KnowsAlias(tx Tx, a *Arrival, byNaming bool) (known bool, err error) {
	err = tx.QueryRow(c.sql(`SELECT @schema@.inbox_knows_alias($1::text::@schema@.inbox_arrival, $2::boolean)`),
		a.record(c.settings.Name), byNaming).Scan(&known)
	return known, err
}
