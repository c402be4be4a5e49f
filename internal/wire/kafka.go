package wire

import "time"

// KafkaHeaders passes add each header that an event has as a Kafka record.
func KafkaHeaders(e *Event, enqueued time.Time, add func(name, value string)) {
	for a, value := range Encode(e, enqueued) {
		if add(a.Header(Kafka), value); a.Unprefixed {
			add(a.Name, value)
		}
	}
	for _, h := range [...]Header{{ContentType, e.ContentType}, {WatermillUUID, UUIDOf(e.ID, e.Headers)}} {
		if h.Value != "" {
			add(h.Name, h.Value)
		}
	}
	for name, value := range e.Headers {
		if name != OwnUUID {
			add(Kafka.Rename(name), value)
		}
	}
}

// KafkaValue returns the value of an event's record, which is nil only for a tombstone.
func KafkaValue(e *Event) []byte {
	switch {
	case len(e.Payload) > 0:
		return e.Payload
	case e.ContentType == Tombstone:
		return nil
	}
	return []byte{}
}
