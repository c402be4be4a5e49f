package reconcile

import (
	"context"
	"fmt"
	"time"

	"github.com/postern/postern/ops"
)

// sendSkew allows for clocks that differ, and for sends that overtake each other.
const sendSkew = 5 * time.Minute

func lostMessages(ctx context.Context, p *pass) ([]ops.Finding, error) {
	losses, err := p.client.Losses(ctx)
	findings := make([]ops.Finding, len(losses))
	stamp := func(t time.Time) string { return t.UTC().Format(time.RFC3339) }
	for i, l := range losses {
		span := "up to " + stamp(l.SentUntil)
		replay := []string{"replay", "--topic", l.Topic, "--by-delivery", "--until", stamp(l.SentUntil.Add(sendSkew))}
		if l.SentSince != nil {
			replay = append(replay, "--since", stamp(l.SentSince.Add(-sendSkew)))
			span = "between " + stamp(*l.SentSince) + " and " + stamp(l.SentUntil)
		}
		findings[i] = ops.Finding{
			Subject: l.Consumer, Count: l.Messages(),
			Summary: fmt.Sprintf("the consumer %q has missed messages that %s dropped (%s): topic %q, partition %d, offsets %d to %d, sent %s",
				l.Consumer, l.Broker, l.Cause, l.Topic, l.Partition, l.FirstOffset, l.LastOffset, span),
			NextStep: "On each producer's database, run " +
				p.command(append(replay, "--reason", "WHY")...) +
				"; consumers drop what they already have. Then, on this one, run " +
				p.command("inbox", "dismiss-loss", fmt.Sprint(l.ID), "--reason", "WHY") + ".",
		}
	}
	return findings, err
}
