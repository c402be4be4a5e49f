package main

import (
	"bufio"
	"context"
	"fmt"
	"strings"

	"github.com/postern/postern/ops"
)

// confirmer shows a change's count and asks whether to go on.
func (a *app) confirmer(ctx context.Context) func(ops.Result) bool {
	return func(r ops.Result) bool {
		a.notef("%s: %s selected.", r.Action, counted(r.Matched, "event"))
		if err := writePage(a.stderr, func(p *page) { p.examples(r) }); err != nil {
			return false
		}
		return a.ask(ctx, r.Notes)
	}
}

// ask shows the notes and asks whether to go on, unless --yes has answered.
func (a *app) ask(ctx context.Context, notes []string) bool {
	if a.yes {
		return true
	}
	for _, note := range notes {
		a.notef("%s", note)
	}
	fmt.Fprint(a.stderr, "Go on? [y/N] ")
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(a.stdin).ReadString('\n') // No answer means no.
		answer <- line
	}()
	var line string
	select {
	case line = <-answer:
	case <-ctx.Done():
	}
	if !strings.HasSuffix(line, "\n") {
		fmt.Fprintln(a.stderr)
	}
	line = strings.ToLower(strings.TrimSpace(line))
	return line == "y" || line == "yes"
}

// examples lists the first few events of a change.
func (p *page) examples(r ops.Result) {
	if len(r.Examples) == 0 {
		return
	}
	p.row("  ID", strings.ToUpper(ownerHeading(r.Examples[0].Event)), "STATUS", "TYPE", "TENANT", "AGGREGATE", "WAITING BEHIND")
	for _, e := range r.Examples {
		p.row("  "+e.ID, e.Owner(), e.Status, e.Type, e.Tenant, aggregateOf(e.Event), number(e.Behind))
	}
	if more := r.Matched - int64(len(r.Examples)); more > 0 {
		p.linef("  and %d more", more)
	}
}
