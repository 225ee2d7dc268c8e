package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf8"
)

// terminal is the only way to standard output and standard error, so that whatever users have put in
// keys, names and errors is shown as text and never obeyed.
type terminal struct {
	in     io.Reader
	out    *bufio.Writer // it keeps the first error of a write, for flush to return
	errOut io.Writer

	asJSON bool
	zone   zoneFlag
}

func newTerminal(in io.Reader, out, errOut io.Writer) *terminal {
	return &terminal{in: in, out: bufio.NewWriter(out), errOut: errOut, zone: zoneFlag{time.UTC}}
}

func (t *terminal) flush() error { return t.out.Flush() }

// result prints value if --json was given, and otherwise calls forPeople.
func (t *terminal) result(value any, forPeople func()) error {
	if !t.asJSON {
		forPeople()
		return t.flush()
	}
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	// JSON escapes only the first 32 control characters. The others can only be inside strings.
	for _, r := range encoded.String() {
		if r >= ' ' && isControl(r) {
			fmt.Fprintf(t.out, `\u%04x`, r)
		} else {
			fmt.Fprintf(t.out, "%c", r)
		}
	}
	return t.flush()
}

// line prints one line of a result.
func (t *terminal) line(format string, args ...any) {
	fmt.Fprintln(t.out, escape(fmt.Sprintf(format, args...)))
}

// section prints text of several lines, such as a stack, if there is any. It is indented, so that no line
// can pass for one of ours.
func (t *terminal) section(title, text string) {
	if text != "" {
		t.line("")
		t.line("%s:", title)
	}
	for line := range strings.Lines(text) {
		t.line("    %s", strings.ReplaceAll(strings.TrimSuffix(line, "\n"), "\t", "    "))
	}
}

// table prints rows in columns.
func (t *terminal) table(rows [][]string) {
	columns := tabwriter.NewWriter(t.out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = escape(cell)
			if cell == "" {
				cells[i] = "-"
			}
		}
		fmt.Fprintln(columns, strings.Join(cells, "\t"))
	}
	columns.Flush()
}

// fields prints labels with their values, and leaves out those that have none.
func (t *terminal) fields(labelsAndValues [][]string) {
	var rows [][]string
	for _, row := range labelsAndValues {
		if row[1] != "" {
			rows = append(rows, row)
		}
	}
	t.table(rows)
}

// note prints a line on standard error, which keeps it out of what a script reads.
func (t *terminal) note(format string, args ...any) {
	t.out.Flush()
	fmt.Fprintln(t.errOut, escape(fmt.Sprintf(format, args...)))
}

func (t *terminal) printError(err error) {
	// The library's errors are worded for Go programmers.
	message := strings.NewReplacer("\t", "  ", "context canceled", "interrupted", ": workload: ", ": ").Replace(hidePasswords(err.Error()))
	lead := "belfry: "
	for line := range strings.Lines(message) {
		for _, packageName := range []string{"belfry: ", "belfry/", "workload: "} {
			line = strings.TrimPrefix(line, packageName)
		}
		t.note("%s%s", lead, strings.TrimSuffix(line, "\n"))
		lead = "  "
	}
}

var errNotConfirmed = errors.New(`nothing was changed: answer "y", or give --yes`)

// confirm asks whether to go on, and returns an error unless the answer is yes.
func (t *terminal) confirm(ctx context.Context) error {
	fmt.Fprint(t.errOut, "Go on? [y/N] ")
	answers := make(chan string, 1)
	go func() { // a read cannot be interrupted, so Ctrl-C leaves it behind
		answer, _ := bufio.NewReader(t.in).ReadString('\n')
		answers <- answer
	}()
	var answer string
	select {
	case answer = <-answers:
	case <-ctx.Done():
	}
	if !strings.HasSuffix(answer, "\n") {
		t.note("")
	}
	switch strings.ToLower(strings.TrimSpace(answer)) {
	case "y", "yes":
		return nil
	}
	return errNotConfirmed
}

const timeLayout = "2006-01-02 15:04:05 MST"

// timeText shows a time in the zone of --zone, or "" if it is zero.
func (t *terminal) timeText(at time.Time) string {
	if at.IsZero() {
		return ""
	}
	return at.In(t.zone.Location).Format(timeLayout)
}

// isControl reports whether r could steer a terminal, break a line or reorder one.
func isControl(r rune) bool {
	return unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control)
}

// escape writes control characters, and bytes that are not UTF-8, as Go does: \n, \x1b, \u202e.
func escape(text string) string {
	var escaped strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		character := text[:size]
		if isControl(r) || r == utf8.RuneError {
			character = strings.Trim(strconv.Quote(character), `"`)
		}
		escaped.WriteString(character)
		text = text[size:]
	}
	return escaped.String()
}

// brief cuts text to what fits a table's cell.
func brief(text string) string {
	const most = 60
	if utf8.RuneCountInString(text) <= most {
		return text
	}
	return fmt.Sprintf("%.*s…", most-1, text)
}

// plural returns "1 task" or "2 tasks".
func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// when returns text if the condition holds, and otherwise "".
func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

// list joins the items that are not empty.
func list(items ...string) string {
	var kept []string
	for _, item := range items {
		if item != "" {
			kept = append(kept, item)
		}
	}
	return strings.Join(kept, ", ")
}
