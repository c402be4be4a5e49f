package core

import "github.com/postern/postern/internal/wire"

// Tombstone is the [Event.ContentType] of an event that deletes its key from a compacted
// Kafka topic: it is sent as a record with a null value. It needs a key, and can have no
// payload. Other transports send an empty body of this type.
//
// An inbox handler sees this ContentType on every record with a null value, whoever sent it.
const Tombstone = wire.Tombstone
