package main

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
)

// The verdicts on a line of the table. A line without a target has none.
const (
	met    = "met"
	missed = "**missed**"
	failed = "**failed**"
)

// line is Belfry beside one other contender, or alone.
type line struct {
	ours, theirs, ratio, target, verdict string
	notes                                []string
}

// printTable writes the outcomes as Markdown, and returns how many lines tell of a failure.
func printTable(w io.Writer, rows []row, outcomes map[entry][]outcome) int {
	fmt.Fprintln(w, "| Job | Store | Belfry | Beside | Ratio | Target | Result | Row |")
	fmt.Fprintln(w, "| --- | --- | ---: | --- | ---: | ---: | --- | --- |")
	verdicts := map[string]int{}
	var notes []string
	for _, r := range rows {
		for _, l := range linesOf(r, outcomes) {
			fmt.Fprintf(w, "| %s | %s | %s | %s | %s | %s | %s | `%s` |\n",
				r.job, cmp.Or(r.store.title, "Memory"), l.ours, l.theirs, l.ratio, l.target, l.verdict, r.fullName())
			verdicts[l.verdict]++
			notes = append(notes, l.notes...)
		}
	}
	fmt.Fprintf(w, "\nTargets met: %d. Missed: %d. Failed: %d.\n\n", verdicts[met], verdicts[missed], verdicts[failed])
	for i, note := range notes {
		if !slices.Contains(notes[:i], note) {
			fmt.Fprintln(w, "-", note)
		}
	}
	return verdicts[failed]
}

// linesOf returns a line for each of a row's peers that was measured, or else one for Belfry alone.
func linesOf(r row, outcomes map[entry][]outcome) []line {
	own := summarize(r, r.contenders[0], outcomes)
	var lines []line
	for _, c := range r.contenders[1:] {
		other := summarize(r, c, outcomes)
		if other.text != "" {
			lines = append(lines, compare(r.unit, own, other, c))
		}
	}
	if own.text == "" || (len(lines) > 0 && r.bound == 0) {
		return lines
	}
	alone := line{ours: own.text, notes: own.notes}
	if r.bound != 0 {
		alone.target = "≤ " + figure(r.bound, r.unit)
		if r.unit.moreIsBetter() {
			alone.target = "≥ " + figure(r.bound, r.unit)
		}
	}
	if own.failed {
		alone.verdict = failed
	} else if r.bound != 0 {
		alone.verdict = verdict(r.unit.advantage(median(own.values), r.bound) >= 1)
	}
	return append([]line{alone}, lines...)
}

// compare takes the ratio within each round, where the two were measured moments apart.
func compare(u unit, own, other summary, c contender) line {
	l := line{ours: own.text, theirs: c.name + " " + other.text, notes: slices.Concat(own.notes, other.notes)}
	if c.target != 0 {
		l.target = fmt.Sprintf("%gx", c.target)
	}
	if own.failed || other.failed {
		l.verdict = failed
		return l
	}
	var ratios []float64
	for round := range min(len(own.values), len(other.values)) {
		ratios = append(ratios, u.advantage(own.values[round], other.values[round]))
	}
	if len(ratios) == 0 {
		return l
	}
	l.ratio = figure(median(ratios), "x")
	if len(ratios) > 1 {
		l.ratio += fmt.Sprintf(" (%s to %s)", figure(slices.Min(ratios), ""), figure(slices.Max(ratios), ""))
	}
	if c.target != 0 {
		l.verdict = verdict(median(ratios) >= c.target)
	}
	return l
}

func verdict(reached bool) string {
	if reached {
		return met
	}
	return missed
}

// summary is one contender's rounds in one row.
type summary struct {
	values []float64 // by round
	text   string    // the median; empty if it was not measured
	failed bool      // in any round
	notes  []string  // the failure, or the note of the median round
}

func summarize(r row, c contender, outcomes map[entry][]outcome) summary {
	var s summary
	prefix := fmt.Sprintf("`%s`, %s: ", r.fullName(), c.name)
	all := outcomes[entry{r.fullName(), c.name}]
	for _, o := range all {
		if o.err != nil {
			return summary{text: "failed", failed: true, notes: []string{prefix + o.err.Error()}}
		}
		s.values = append(s.values, o.Value)
	}
	if len(all) == 0 {
		return s
	}
	middle := all[slices.Index(s.values, median(s.values))]
	s.text = figure(middle.Value, r.unit)
	if middle.Note != "" {
		s.notes = []string{prefix + middle.Note}
	}
	return s
}

// median returns the middle value, or the lower of the two in the middle.
func median(values []float64) float64 {
	return slices.Sorted(slices.Values(values))[(len(values)-1)/2]
}

// figure writes a value with three significant digits.
func figure(value float64, u unit) string {
	if value <= 0 || math.IsInf(value, 0) {
		return fmt.Sprint(value) + string(u)
	}
	value = must(strconv.ParseFloat(strconv.FormatFloat(value, 'e', 2, 64), 64))
	decimals := max(2-int(math.Floor(math.Log10(value))), 0)
	if decimals == 0 {
		return whole(int(value)) + string(u)
	}
	return strconv.FormatFloat(value, 'f', decimals, 64) + string(u)
}

// whole writes a number with commas between its thousands.
func whole(n int) string {
	text := strconv.Itoa(n)
	for i := len(text) - 3; i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}
