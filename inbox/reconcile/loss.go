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
		span, replay := "up to "+stamp(l.SentUntil), []string{"replay", "--topic", l.Topic, "--by-delivery"}
		if l.SentSince != nil {
			replay = append(replay, "--since", stamp(l.SentSince.Add(-sendSkew)))
			span = "between " + stamp(*l.SentSince) + " and " + stamp(l.SentUntil)
		}
		verb, place := "may have", fmt.Sprintf("topic %q", l.Topic)
		if l.LastOffset >= 0 {
			verb, place = "has", fmt.Sprintf("%s, partition %d, offsets %d to %d", place, l.Partition, l.FirstOffset, l.LastOffset)
		} else if l.Partition >= 0 {
			place = fmt.Sprintf("%s, partition %d, from offset %d", place, l.Partition, l.FirstOffset)
		}
		findings[i] = ops.Finding{
			Subject: l.Consumer, Count: l.Messages(), Unit: "messages",
			Summary: fmt.Sprintf("the consumer %q %s missed messages that %s dropped (%s): %s, sent %s", l.Consumer, verb, l.Broker, l.Cause, place, span),
			NextStep: "On each producer's database, run " + p.command(append(replay, "--until", stamp(l.SentUntil.Add(sendSkew)), "--reason", "WHY")...) +
				"; consumers drop what they already have. Then, on this one, run " +
				p.command("inbox", "dismiss-loss", fmt.Sprint(l.ID), "--reason", "WHY") + ".",
		}
	}
	return findings, err
}
