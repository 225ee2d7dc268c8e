package dashboard

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/operate"
	"github.com/belfry-go/belfry/workload"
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
		{errorSummary("\n one\ntwo"), "one"},
		{errorSummary("no connection:\n\trefused\nmore"), "no connection: refused"},
		{errorSummary(strings.Repeat("a", 500) + ": the cause")[190:], "aa: the cause"},
		{readable([]byte(`"\u003c\u0026 \\u003c"`)), `"<& \\u003c"`},
		{fold("Socie\u0301té STRAßE\u200b"), "societe strasse"},
		{operate.RateText(workload.Rate{Starts: 5, Per: 90 * time.Minute}), "5/1h30m"},
		{operate.RateText(workload.Rate{Starts: 5, Per: 10 * time.Second}), "5/10s"},
		{operate.RateText(workload.Rate{Starts: 5, Per: 10 * time.Hour}), "5/10h"},
		{readable([]byte(`{"a":1}`)), "{\n  \"a\": 1\n}"},
		{readable([]byte(deep)), deep},
		{fmt.Sprint(badgeOf(belfry.TimedOut), badgeOf(belfry.ProblemGuardFailing)), "{Timed out bad} {Guard failing warn}"},
	} {
		if test.got != test.want {
			t.Errorf("got %.100q, want %.100q", test.got, test.want)
		}
	}
}

func TestTimesAsTyped(t *testing.T) {
	paris, err := time.LoadLocation("Europe/Paris")
	if err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]string{
		"2h":                      "2030-06-01T08:00:00Z",
		" 7D ago":                 "2030-05-25T10:00:00Z",
		"2030-01-31":              "2030-01-30T23:00:00Z",
		"2030-01-31  09:00":       "2030-01-31T08:00:00Z",
		"2030-01-31t09:00:05.25z": "2030-01-31T09:00:05.25Z",
		"2030-10-27 02:30+02:00":  "2030-10-27T00:30:00Z",
		"2030-10-27 03:30":        "2030-10-27T02:30:00Z",
		"2030-10-27 02:30":        "skips or repeats",
		"2030-03-31 02:30":        "skips or repeats",
		"01/02/2030":              "is not a time",
		"-2h":                     "is not a time",
	} {
		r := &request{now: time.Date(2030, 6, 1, 12, 0, 0, 0, paris), params: map[string][]string{"since": {text}}}
		at, err := r.timeParam("since")
		got := at.UTC().Format(time.RFC3339Nano)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}
