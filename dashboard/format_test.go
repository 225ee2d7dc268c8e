package dashboard

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
)

func TestFormats(t *testing.T) {
	r := &request{now: time.Date(2030, 3, 4, 23, 0, 0, 0, time.UTC)}
	in := func(d time.Duration) moment { return r.at(r.now.Add(d)) }
	deep := strings.Repeat("[", 5000) + strings.Repeat("]", 5000)
	for _, test := range []struct{ got, want string }{
		{span(-time.Second), "<1ms"},
		{span(999999 * time.Microsecond), "999ms"},
		{span(59990 * time.Millisecond), "59.9s"},
		{span(time.Minute), "1m"},
		{span(time.Hour - 1), "59m 59s"},
		{span(49*time.Hour + time.Minute), "2d 1h"},
		{in(0).Relative(), "now"},
		{in(-90500 * time.Millisecond).Relative(), "1m 30s ago"},
		{in(2500 * time.Millisecond).Relative(), "in 2s"},
		{in(time.Minute).Short(), "23:01:00"},
		{in(time.Hour).Short(), "Tue 5 Mar 00:00"},
		{in(365 * 24 * time.Hour).Short(), "4 Mar 2031 23:00"},
		{number(999), "999"},
		{number(uint64(1234567)), "1,234,567"},
		{clip("héllo", 2), "h…"},
		{firstLine("\n one\ntwo"), "one"},
		{indent([]byte(`{"a":1}`)), "{\n  \"a\": 1\n}"},
		{indent([]byte(deep)), deep},
		{fmt.Sprint(badgeOf(belfry.TimedOut), badgeOf(belfry.ProblemGuardFailing)), "{Timed out bad} {Guard failing warn}"},
	} {
		if test.got != test.want {
			t.Errorf("got %.100q, want %.100q", test.got, test.want)
		}
	}
}

func TestFleetsLastRunJoinsOurOwn(t *testing.T) {
	at := func(minute int, o belfry.Outcome, instance string) run {
		when := moment{Time: time.Unix(int64(60*minute), 0)}
		return run{Outcome: o, DueAt: when, CompletedAt: when, Instance: instance}
	}
	var full runs
	for minute := range keptRuns {
		full = append(full, at(minute, belfry.Succeeded, "us"))
	}
	theirs := at(20, belfry.Failed, "them")
	for name, test := range map[string]struct {
		own  runs
		last run
		want string
	}{
		"the first":           {nil, theirs, "1 failed"},
		"one that we skipped": {runs{at(20, belfry.Skipped, ""), at(21, belfry.Skipped, "")}, theirs, "1 failed, 1 skipped"},
		"one that we ran":     {runs{at(20, belfry.Failed, "us")}, at(20, belfry.Failed, "us"), "1 failed"},
		"ours, recovered":     {runs{at(20, belfry.Canceled, "us")}, theirs, "1 failed, 1 canceled"},
		"one too many":        {full, theirs, "9 succeeded, 1 failed"},
		"older than all ours": {full, at(-1, belfry.Failed, "them"), "10 succeeded"},
	} {
		got, last := slices.Clone(test.own).with(test.last)
		if got.Tally() != test.want || *last != test.last {
			t.Errorf("%s: got %s and %v, want %s and %v", name, got.Tally(), *last, test.want, test.last)
		}
	}
}
