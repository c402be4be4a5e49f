package kafka

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postern/postern/core"
)

// scope is what an error is about.
type scope int

const (
	ofCluster scope = iota
	ofTopic
	ofRecord
)

func scopeOf(err error) scope {
	switch answer := brokerAnswer(err); answer {
	case kerr.UnknownTopicOrPartition, kerr.UnknownTopicID, kerr.InvalidTopicException, kerr.TopicAuthorizationFailed,
		kerr.InvalidTimestamp: // The time is the relay's, and its limits are the topic's.
		return ofTopic
	case kerr.CorruptMessage: // Marked retriable, but it is about the batch.
		return ofRecord
	case nil, // The network, or a deadline.
		kerr.SaslAuthenticationFailed, kerr.UnsupportedSaslMechanism, kerr.IllegalSaslState,
		kerr.ClusterAuthorizationFailed, kerr.TransactionalIDAuthorizationFailed,
		kerr.OutOfOrderSequenceNumber, kerr.UnknownProducerID, kerr.InvalidProducerEpoch, kerr.InvalidProducerIDMapping,
		kerr.UnsupportedVersion, kerr.UnsupportedCompressionType, kerr.BrokerNotAvailable:
		return ofCluster
	default:
		if answer.Retriable { // No leader, too few replicas: franz-go has retried in vain.
			return ofCluster
		}
		return ofRecord
	}
}

// brokerAnswer returns the Kafka error code in err, or nil.
func brokerAnswer(err error) *kerr.Error {
	answer, _ := errors.AsType[*kerr.Error](err)
	return answer
}

// recordFailure classes the refusal of a record that was sent alone.
func recordFailure(m *core.Message, err error) error {
	kind, hint := core.KindPlain, ""
	switch brokerAnswer(err) {
	case kerr.MessageTooLarge, kerr.RecordListTooLarge:
		kind = core.KindPermanent
		hint = "; the limits are the topic's max.message.bytes and the producer's kgo.ProducerBatchMaxBytes"
	case kerr.InvalidRecord:
		kind = core.KindPermanent
	}
	return failure(kind, fmt.Errorf("kafka: a record for topic %q was refused: %w%s", m.Topic, err, hint))
}

// troubleFailure is the outcome of every message for a topic or partition that takes none.
func troubleFailure(p partition, err error) error {
	var detail string
	switch answer := brokerAnswer(err); {
	case p.number != wholeTopic:
		detail = fmt.Sprint(", partition ", p.number)
	case answer == kerr.UnknownTopicOrPartition:
		detail = " does not exist; create it"
	case answer == kerr.InvalidTimestamp:
		detail = " refuses the relay's time; check the clocks"
	}
	return failure(core.KindUnavailable, fmt.Errorf("kafka: topic %q%s: %w", p.topic, detail, err))
}

func outageFailure(err, dialErr error) error {
	if dialErr != nil && !errors.Is(err, dialErr) {
		err = fmt.Errorf("%w; the last attempt to connect failed: %w", err, dialErr)
	}
	return failure(core.KindUnavailable, fmt.Errorf("kafka: %w", err))
}

func failure(kind core.FailureKind, err error) error {
	code := "kafka_unreachable"
	if answer := brokerAnswer(err); answer != nil {
		code = "kafka_" + strings.ToLower(answer.Message)
	} else if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, kgo.ErrRecordTimeout) {
		code = "timeout"
	}
	return &core.Failure{Kind: kind, Code: code, Err: err}
}
