package wire

import (
	"strconv"
	"strings"

	"github.com/google/uuid"
)

// CopyHeader has a copy's real id and version. A route stores each id, and each type at
// an aggregate version, once. An event that it sends to a second topic is therefore
// stored as a copy: under an id of its own and without a version.
const CopyHeader = "_postern_copy_of"

// CopyID returns the id that an event's copy for a topic is stored under. It is a
// UUID that begins with [CopyPrefix].
func CopyID(id, topic string) string {
	prefix := CopyPrefix(id)
	return prefix + uuid.NewSHA1(uuid.NameSpaceURL, []byte(topic+"\x00"+id)).String()[len(prefix):]
}

// CopyPrefix returns how the ids of all of an event's copies begin, so that an index finds them.
func CopyPrefix(id string) string {
	return uuid.NewSHA1(uuid.NameSpaceURL, []byte(id)).String()[:len("00000000-0000-0000-")]
}

// MarkCopy turns an event's fields into those that its copy is stored with.
func MarkCopy(topic string, id *string, version *int64, headers map[string]string) {
	headers[CopyHeader] = strconv.FormatInt(*version, 10) + " " + *id
	*id, *version = CopyID(*id, topic), 0
}

// RestoreCopy undoes [MarkCopy], and leaves any other event alone.
func RestoreCopy(topic string, id *string, version *int64, headers map[string]string) {
	stored := *id
	if *id, *version = original(topic, stored, *version, headers); *id != stored {
		delete(headers, CopyHeader)
	}
}

// original returns the id and aggregate version that a stored event is sent with.
func original(topic, id string, version int64, headers map[string]string) (string, int64) {
	number, sent, marked := strings.Cut(headers[CopyHeader], " ")
	if !marked || CopyID(sent, topic) != id {
		return id, version
	}
	version, _ = strconv.ParseInt(number, 10, 64) // MarkCopy wrote it.
	return sent, version
}
