package wire

import "github.com/postern/postern/internal/text"

// Stored is a received message without its body, as JSON in the column "envelope"
// of the inbox's tables.
type Stored struct {
	Key           text.Raw      `json:"key,omitempty"`
	Headers       [][2]text.Raw `json:"headers,omitempty"`
	ID            text.Raw      `json:"id,omitempty"`
	Type          text.Raw      `json:"type,omitempty"`
	ContentType   text.Raw      `json:"content_type,omitempty"`
	CorrelationID text.Raw      `json:"correlation_id,omitempty"`
	System        text.Raw      `json:"broker,omitempty"`
	Topic         text.Raw      `json:"topic,omitempty"`
	Partition     int32         `json:"partition,omitempty"`
	Offset        int64         `json:"offset,omitempty"`
	HasOffset     bool          `json:"has_offset,omitempty"`
	Redelivered   bool          `json:"redelivered,omitempty"`
}
