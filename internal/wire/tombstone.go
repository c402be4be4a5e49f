package wire

import (
	"errors"
	"strings"
)

// Tombstone is the content type of an event that Kafka gets with a null value.
const Tombstone = "application/vnd.postern.tombstone"

// checkTombstone refuses one that would not delete its key. Another spelling of the
// type would be sent as an empty value, and so would silently delete nothing.
func checkTombstone(e *Event) error {
	switch {
	case !hasPrefixFold(strings.TrimSpace(e.ContentType), Tombstone) || mediaType(e.ContentType) != Tombstone:
		return nil
	case e.ContentType != Tombstone:
		return errors.New("ContentType must be exactly " + Tombstone + " for a tombstone")
	case len(e.Payload) > 0:
		return errors.New("a tombstone cannot have a Payload")
	case e.Key == "":
		return errors.New("a tombstone needs a Key, or an AggregateID to make one of")
	}
	return nil
}
