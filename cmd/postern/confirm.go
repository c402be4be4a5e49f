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
		a.notef("%s: %s selected%s.", r.Action, counted(r.Matched, "event"), examples(r))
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

func examples(r ops.Result) string {
	if len(r.Samples) == 0 {
		return ""
	}
	list := strings.Join(r.Samples, ", ")
	if r.Matched > int64(len(r.Samples)) {
		list += ", ..."
	}
	return " (" + list + ")"
}
