package ops

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/stall"
	"github.com/postern/postern/internal/wake"
)

// Discard gives up on events, and so releases the events held behind them. A filter
// with neither ids nor statuses takes the FAILED and DEAD ones. Only ids select an
// event that is not parked: any in the outbox, and in the inbox one that [Status] names.
// A discarded outbox event can be replayed, and an inbox message retried.
func (c *Client) Discard(ctx context.Context, ch Change) (Result, error) {
	f, err := discard.validate(ch)
	if err != nil || f.Kind != Inbox || len(f.IDs) == 0 {
		return c.change(ctx, &discard, ch)
	}
	// A message that is not parked is only in an instance's memory. Once that has parked
	// it, it is discarded like any other.
	for began := time.Now(); ; {
		var unparked []string
		err := c.write(ctx, func(tx *bounded.Tx) (err error) {
			if unparked, err = askToPark(tx, f, ch.DryRun); err == nil && len(unparked) == 0 && !ch.DryRun {
				// A retry that hangs would keep its key's lock for longer than a repair waits.
				err = inboxdb.AskToYield(tx, f.Consumer, f.Source, f.IDs)
			}
			return err
		})
		switch {
		case err != nil:
		case len(unparked) == 0:
			return c.change(ctx, &discard, ch)
		case ch.DryRun:
			return c.countWithUnparked(ctx, ch, unparked)
		case time.Since(began) > discardWait:
			err = errorf(ErrRefused, "nothing is discarded, because the instance that has %s has not given it up; "+
				"if it still does, the message is parked as DEAD, and otherwise restart the instance", quoted(unparked))
		case !wake.Sleep(ctx, 200*time.Millisecond):
			err = ctx.Err()
		}
		if err != nil {
			return Result{Action: discard.name, DryRun: ch.DryRun}, wrap(discard.name, err)
		}
	}
}

// askToPark returns the filter's ids that running instances name and the inbox has no
// record of. Unless it is a dry run, it asks the instances to park them.
func askToPark(tx *bounded.Tx, f Filter, dryRun bool) (unparked []string, err error) {
	instances, err := inboxdb.Instances(tx)
	if err != nil {
		return nil, err
	}
	owners := map[string]map[string]bool{}
	asks := map[string][]string{}
	for _, i := range instances {
		report, err := stall.Decode(i.Report)
		if err != nil {
			return nil, err
		} else if !i.Running || f.Consumer != "" && f.Consumer != i.Consumer {
			continue
		}
		for _, e := range report.Named() {
			if !slices.Contains(f.IDs, e.ID) || f.Source != "" && f.Source != e.Source {
				continue
			}
			stored, err := findInbox(tx, Filter{Consumer: i.Consumer, Source: e.Source, IDs: []string{e.ID}}, walk{limit: 1})
			if err != nil {
				return nil, err
			} else if len(stored) > 0 {
				continue
			}
			if owners[e.ID] == nil {
				owners[e.ID] = map[string]bool{}
			}
			owners[e.ID][i.Consumer], asks[i.ID] = true, append(asks[i.ID], inboxdb.ParkRequest(e))
		}
	}
	unparked = slices.Sorted(maps.Keys(owners))
	for _, id := range unparked {
		if len(owners[id]) > 1 {
			return nil, errorf(ErrInvalid, "id %q names messages that the consumers %s have not parked; select a consumer",
				id, quoted(slices.Sorted(maps.Keys(owners[id]))))
		}
	}
	if len(unparked) > 0 && !f.onlyNames() {
		return nil, errorf(ErrInvalid, "%s is not parked, so select it by nothing but its id, consumer and source", quoted(unparked))
	}
	for _, instance := range slices.Sorted(maps.Keys(asks)) {
		if !dryRun {
			err = errors.Join(err, inboxdb.AskToPark(tx, instance, asks[instance]))
		}
	}
	return unparked, err
}

// onlyNames reports whether the filter has nothing but ids, a consumer and a source.
func (f Filter) onlyNames() bool {
	f.IDs, f.Consumer, f.Source = nil, "", ""
	return f.empty()
}

// countWithUnparked is a dry run of which some messages are not stored yet.
func (c *Client) countWithUnparked(ctx context.Context, ch Change, unparked []string) (result Result, err error) {
	result = Result{Action: discard.name, DryRun: true}
	ch.Filter.IDs = slices.DeleteFunc(slices.Clone(ch.Filter.IDs), func(id string) bool { return slices.Contains(unparked, id) })
	if len(ch.Filter.IDs) > 0 {
		result, err = c.change(ctx, &discard, ch)
	}
	result.Matched += int64(len(unparked))
	result.Samples = append(result.Samples, unparked[:min(len(unparked), 5-len(result.Samples))]...)
	result.Notes = append(result.Notes, fmt.Sprintf("An instance would first be asked to give up %s.", quoted(unparked)))
	return result, err
}
