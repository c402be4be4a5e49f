package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/postern/postern/internal/text"
	"github.com/postern/postern/ops"
)

// printable escapes what a terminal would act on or hide rather than show.
func printable(s string) string { return text.Visible(s, "") }

// terminalJSON escapes the control characters that JSON allows as they are. Each
// write must hold whole characters.
type terminalJSON struct{ io.Writer }

func (w terminalJSON) Write(data []byte) (int, error) {
	out := make([]byte, 0, len(data))
	for _, r := range string(data) {
		if r == '\n' || text.Shows(r) {
			out = utf8.AppendRune(out, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	_, err := w.Writer.Write(out)
	return len(data), err
}

// report prints a value as JSON, or else as the function lays it out.
func (a *app) report(value any, layout func(*page)) error {
	if a.json {
		encoder := json.NewEncoder(terminalJSON{a.stdout})
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(value)
	}
	return writePage(a.stdout, layout)
}

func writePage(w io.Writer, layout func(*page)) error {
	p := &page{out: tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)}
	layout(p)
	return p.out.Flush()
}

// page is a report for people. All text passes through printable.
type page struct {
	out  *tabwriter.Writer
	used bool
}

func (p *page) row(cells ...string) {
	for i, cell := range cells {
		if cells[i] = printable(cell); cell == "" && len(cells) > 1 {
			cells[i] = "-"
		}
	}
	p.used = true
	fmt.Fprintln(p.out, strings.Join(cells, "\t"))
}

func (p *page) linef(format string, args ...any) { p.row(fmt.Sprintf(format, args...)) }

// field prints a named value, unless it is empty.
func (p *page) field(name, value string) {
	if value != "" {
		p.row(name+":", value)
	}
}

// section leaves a blank line after what came before.
func (p *page) section() {
	if p.used {
		p.row()
	}
}

// notef tells the user something that is no part of the report.
func (a *app) notef(format string, args ...any) {
	fmt.Fprintln(a.stderr, printable(fmt.Sprintf(format, args...)))
}

// progress returns a notef that speaks once a second, after the first.
func (a *app) progress() func(format string, args ...any) {
	last := time.Now()
	return func(format string, args ...any) {
		if time.Since(last) >= time.Second {
			last = time.Now()
			a.notef(format, args...)
		}
	}
}

// logger writes to standard error.
func (a *app) logger(level slog.Level) *slog.Logger {
	options := &slog.HandlerOptions{Level: level}
	if a.json {
		return slog.New(slog.NewJSONHandler(terminalJSON{a.stderr}, options))
	}
	return slog.New(slog.NewTextHandler(a.stderr, options))
}

func number[N int | int64](n N) string { return strconv.FormatInt(int64(n), 10) }

// nonZero is the empty text for zero.
func nonZero[N int | int64](n N) string { return strings.TrimPrefix(number(n), "0") }

func counted(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return number(n) + " " + noun
}

func age(a ops.Age) string {
	if a == 0 {
		return ""
	}
	return a.String()
}

func moment(t *time.Time) string {
	if t == nil {
		return ""
	}
	return t.UTC().Format("2006-01-02T15:04:05.000Z")
}

// brief cuts a text down for a table's cell.
func brief(s string) string {
	if runes := []rune(s); len(runes) > 100 {
		return string(runes[:97]) + "..."
	}
	return s
}
