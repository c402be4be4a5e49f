package kafka

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/postern/postern/internal/text"
)

// connection returns the options that every client starts from.
func connection(brokers []string) ([]kgo.Opt, error) {
	if len(brokers) == 0 {
		return nil, errors.New("Brokers is empty; give at least one host:port")
	}
	seeds := make([]string, len(brokers))
	for i, broker := range brokers {
		seeds[i] = text.Trim(broker)
		// The value is not quoted: a URL may hold a password.
		if seeds[i] == "" || strings.ContainsAny(seeds[i], "/@, ") {
			return nil, fmt.Errorf("Brokers[%d] must be one host:port", i)
		}
	}
	return []kgo.Opt{
		kgo.SeedBrokers(seeds...),
		kgo.ClientID("postern"),
		// With franz-go's defaults, a moved leader or a restarted broker costs 5 s.
		kgo.MetadataMinAge(250 * time.Millisecond),
		kgo.RetryBackoffFn(func(failures int) time.Duration {
			return time.Duration(min(failures+1, 10)) * 100 * time.Millisecond
		}),
		// Closing a client would wait for their last push.
		kgo.DisableClientMetrics(),
	}, nil
}

// settings reads back what a list of options comes to.
type settings struct{ client *kgo.Client }

// inspect passes check the settings that options produce.
func inspect(options []kgo.Opt, check func(settings) error) error {
	if slices.ContainsFunc(options, func(o kgo.Opt) bool { return o == nil }) {
		return errors.New("Options holds a nil option")
	}
	client, err := kgo.NewClient(options...)
	if err != nil {
		return fmt.Errorf("Options: %w", err)
	}
	defer client.Close()
	s := settings{client}
	for _, mechanism := range setting[[]sasl.Mechanism](s, "SASL") {
		if _, closes := mechanism.(sasl.ClosingMechanism); closes {
			return refused("a SASL mechanism that closes with its client", "clients are replaced after a failure")
		}
	}
	return check(s)
}

// setting returns the value given to the franz-go option of that name.
func setting[T any](s settings, option string) T {
	value, _ := s.client.OptValue(option).(T)
	return value
}

// consumes reports whether the options choose what to read, or a group other
// than the given one.
func (s settings) consumes(group string) bool {
	return setting[string](s, "ConsumerGroup") != group || setting[string](s, "ShareGroup") != "" ||
		len(setting[[]string](s, "ConsumeTopics")) > 0 ||
		len(setting[map[string]map[int32]kgo.Offset](s, "ConsumePartitions")) > 0
}

func refused(option, because string) error {
	return fmt.Errorf("Options: %s is not allowed, because %s", option, because)
}
