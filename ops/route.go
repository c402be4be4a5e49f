package ops

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/text"
)

// RenameRoute gives a route's undelivered events, and those that await a replay,
// to another route, new or already running, and retires the old name. They keep
// their ids, topics and places in the log, and start again as pending. Delivered
// events stay under the old name until retention removes them.
//
// No relay may serve the old name. Run it again if a writer still used that name.
func (c *Client) RenameRoute(ctx context.Context, from, to string, audit Audit) (Result, error) {
	const action = "rename"
	if from == to || to == "" || len(to) > 255 {
		return Result{}, wrap(action, errorf(ErrInvalid, "the new name must differ from the old, and have from 1 to 255 bytes"))
	}
	if err := text.CheckEnds("the new name", to); err != nil {
		return Result{}, wrap(action, errorf(ErrInvalid, "%v", err))
	}
	if err := storable(from, to); err != nil {
		return Result{}, wrap(action, err)
	}
	return c.once(ctx, action, audit, Scope{Filter: Filter{Route: from}, To: to}, func(tx *bounded.Tx, result *Result) error {
		positions, err := withdraw(tx, from, result)
		if err != nil {
			return err
		}
		if err := fence(tx, to); err != nil {
			return err
		}
		err = tx.ExecAll(bounded.Args{"from": from, "to": to, "positions": positions},
			`SELECT @schema@.outbox_move(@from, @to, @positions::bigint[])`,
			`DELETE FROM @schema@.outbox_retired WHERE route = @to`,
			// A paused route's events stay paused.
			`INSERT INTO @schema@.outbox_pause SELECT @to, operation_id FROM @schema@.outbox_pause WHERE route = @from ON CONFLICT DO NOTHING`,
			`DELETE FROM @schema@.outbox_pause WHERE route = @from`)
		if pg.SQLState(err) == "23505" {
			return errorf(ErrRefused, "%q already has an event with the id or the version of one of %q; retire %[2]q and discard its events instead", to, from)
		} else if err != nil {
			return err
		}
		if err := setGaps(tx, to, `gaps + (SELECT coalesce(range_agg(int8range(p, p + 1)), '{}') FROM unnest(@positions::bigint[]) p)`,
			bounded.Args{"positions": positions}); err != nil {
			return err
		}
		result.Notes, err = obstacles(tx, Outbox, map[string]bool{to: true})
		return err
	})
}

// RetireRoute marks a route that no relay serves as no longer in use: nothing
// reports it as unserved, and any relay's retention removes its old events.
//
// If it has undelivered events, confirm is shown their count and says whether to
// discard them. With a nil confirm, such a route is refused.
func (c *Client) RetireRoute(ctx context.Context, name string, audit Audit, confirm func(Result) bool) (Result, error) {
	if err := storable(name); err != nil {
		return Result{}, wrap("retire", err)
	}
	// No lock is held while someone makes up their mind.
	var shown []int64
	counted, err := c.retire(ctx, name, Audit{DryRun: true}, func(positions []int64) bool {
		shown = positions
		return true
	})
	switch {
	case err != nil:
		return counted, err
	case counted.Matched > 0 && confirm == nil:
		return counted, wrap("retire", errorf(ErrRefused,
			"the route %q has undelivered events (%d); let a relay deliver them, rename the route, or retire it with --discard", name, counted.Matched))
	case audit.DryRun:
		return counted, nil
	}
	if err := audit.validate(); err != nil {
		return Result{}, wrap("retire", err)
	}
	if counted.DryRun = false; counted.Matched > 0 && !confirm(counted) {
		return counted, wrap("retire", errorf(ErrUnconfirmed, "the discard of %d was not confirmed, so nothing has changed", counted.Matched))
	}
	return c.retire(ctx, name, audit, func(positions []int64) bool { return len(except(positions, shown)) == 0 })
}

// except returns the positions that are not among others, which are sorted.
func except(positions, others []int64) []int64 {
	return slices.DeleteFunc(slices.Clone(positions), func(p int64) bool {
		_, found := slices.BinarySearch(others, p)
		return found
	})
}

func (c *Client) retire(ctx context.Context, name string, audit Audit, mayDiscard func([]int64) bool) (Result, error) {
	return c.once(ctx, "retire", audit, Scope{Filter: Filter{Route: name}}, func(tx *bounded.Tx, result *Result) error {
		positions, err := withdraw(tx, name, result)
		if err != nil {
			return err
		}
		if !mayDiscard(positions) {
			return errorf(ErrRefused, "more events have arrived on %q; a writer still uses it", name)
		}
		return tx.ExecAll(bounded.Args{"route": name, "positions": positions, "operation": result.Operation},
			`INSERT INTO @schema@.outbox_outcome (position, discarded_by, attempt_count)
			 SELECT unnest(@positions::bigint[]), @operation::bigint, 0
			 ON CONFLICT (position) DO UPDATE SET discarded_by = excluded.discarded_by, settled_at = excluded.settled_at`,
			`DELETE FROM @schema@.outbox_pause WHERE route = @route`)
	})
}

func readRoute(tx *bounded.Tx, name string) (*cursors, error) {
	c, err := readCursors(tx)
	if err != nil {
		return nil, err
	}
	if _, err := c.route(name); err != nil {
		return nil, err
	}
	return c.only(name)
}

// withdraw retires a route, moves its cursor past its undelivered events, and
// returns their positions. The caller must give each of them a new fate.
func withdraw(tx *bounded.Tx, name string, result *Result) ([]int64, error) {
	if _, err := readRoute(tx, name); err != nil {
		return nil, err
	}
	if err := requireRelayed(tx, result.Action, name); err != nil {
		return nil, err
	}
	if err := fence(tx, name); err != nil {
		return nil, err
	}
	c, err := readRoute(tx, name)
	if err != nil {
		return nil, err
	}
	if c.routes[0].Served {
		return nil, errorf(ErrRefused, "a relay serves the route %q; take it out of the relays' configuration first", name)
	}
	discards, err := applyDiscards(tx, name)
	if err != nil {
		return nil, err
	}
	w := bounded.NewWhere()
	route := w.Arg(name)
	positions, err := bounded.Values[int64](tx, `
		SELECT position FROM (`+strings.Join(c.unsettled(w), " UNION ALL ")+`) o
		UNION SELECT position FROM @schema@.outbox_parked WHERE route = `+route+`
		UNION SELECT position FROM @schema@.outbox_request WHERE route = `+route+` AND action = 'replay'
		ORDER BY 1`, w.Args)
	if err != nil {
		return nil, err
	}
	slices.Sort(discards)
	undelivered := except(positions, discards)
	result.Matched, result.Changed = int64(len(undelivered)), int64(len(undelivered))
	mark := c.routes[0].HighWater
	if len(positions) > 0 {
		mark = max(mark, positions[len(positions)-1])
	}
	args := bounded.Args{"route": name, "positions": positions, "operation": result.Operation, "old": c.routes[0].HighWater, "mark": mark}
	err = tx.ExecAll(args,
		`DELETE FROM @schema@.outbox_request WHERE route = @route AND (action <> 'replay' OR position = ANY(@positions::bigint[]))`,
		`DELETE FROM @schema@.outbox_parked WHERE route = @route`,
		`UPDATE @schema@.outbox_checkpoint SET high_water = @mark
		 WHERE route = @route AND n = (SELECT max(n) FROM @schema@.outbox_checkpoint WHERE route = @route)`,
		`INSERT INTO @schema@.outbox_retired VALUES (@route, @operation) ON CONFLICT DO NOTHING`)
	if err != nil {
		return nil, err
	}
	// What stays open is what a late commit could fill, or has just filled.
	return undelivered, setGaps(tx, name, `gaps + int8multirange(int8range(@old::bigint + 1, @mark::bigint + 1)) - (
		SELECT coalesce(range_agg(span), '{}') FROM (
			SELECT int8range(min(position), max(position) + 1) AS span FROM (
				SELECT position, position - row_number() OVER (ORDER BY position) AS run FROM (
					SELECT position FROM @schema@.outbox WHERE position > @old AND position <= @mark AND route <> @route
					UNION SELECT unnest(@positions::bigint[])) known) runs
			GROUP BY run) spans)`, args)
}

// fence appends a checkpoint that changes nothing but the token. Until the
// transaction ends no relay can checkpoint the route; then its holder reloads.
func fence(tx *bounded.Tx, route string) error {
	for range 1000 {
		appended, err := tx.Exec(`
			INSERT INTO @schema@.outbox_checkpoint (route, n, token, holder, lease_until, high_water, last_line, outage)
			SELECT @route, coalesce(c.n, 0) + 1, (random() * 9e18)::bigint, c.holder, coalesce(c.lease_until, now()),
			       coalesce(c.high_water, 0), coalesce(c.last_line, 0), c.outage
			FROM (VALUES (1)) one LEFT JOIN (
				SELECT * FROM @schema@.outbox_checkpoint WHERE route = @route ORDER BY n DESC LIMIT 1) c ON true
			ON CONFLICT DO NOTHING`, bounded.Args{"route": route})
		if err != nil || appended == 1 {
			return err
		}
	}
	return fmt.Errorf("the holder of %q checkpoints too often to get between; pause the route and try again", route)
}

// setGaps replaces a fenced route's gaps with the part of a multirange that is
// at or below its high-water mark. The expression has the present ones as "gaps".
func setGaps(tx *bounded.Tx, route, expression string, args bounded.Args) error {
	args["route"] = route
	var open string
	err := tx.Row(`
		WITH old AS (DELETE FROM @schema@.outbox_gap WHERE route = @route RETURNING first, last)
		SELECT ((`+expression+`) * int8multirange(int8range(0, 1 + (
			SELECT high_water FROM @schema@.outbox_checkpoint WHERE route = @route ORDER BY n DESC LIMIT 1))))::text
		FROM (SELECT coalesce(range_agg(int8range(first, last + 1)), '{}') AS gaps FROM old) old`, args).Scan(&open)
	if err == nil {
		_, err = tx.Exec(`INSERT INTO @schema@.outbox_gap SELECT @route, lower(span), upper(span) - 1
			FROM unnest(@open::text::int8multirange) span`, bounded.Args{"route": route, "open": open})
	}
	return err
}
