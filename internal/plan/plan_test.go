package plan_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/plan"
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func parse(text string) (plan.Trigger, bool) {
	t, err := belfry.ParseTrigger(text)
	if err != nil {
		return plan.Trigger{}, false
	}
	return plan.NewTrigger(t), true
}

// schedule follows a script of commands, such as "wait 90m; pause; work". Like a stored schedule, it
// keeps only JSON between them.
type schedule struct {
	t      *testing.T
	rules  plan.Rules
	stored []byte
	now    time.Time
	takes  time.Duration // how long each run lasts
	log    []string
}

func (s *schedule) change(how func(c *plan.Cursor)) {
	var c plan.Cursor
	if err := json.Unmarshal(s.stored, &c); err != nil {
		s.t.Fatal(err)
	}
	how(&c)
	var err error
	s.stored, err = json.Marshal(c)
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *schedule) duration(text string) time.Duration {
	d, err := time.ParseDuration(text)
	if err != nil {
		s.t.Fatal(err)
	}
	return d
}

func (s *schedule) do(c *plan.Cursor, verb, arg string) {
	switch verb {
	case "wait":
		s.now = s.now.Add(s.duration(arg))
	case "takes":
		s.takes = s.duration(arg)
	case "pause":
		c.Pause()
	case "resume":
		s.rules.Resume(c, s.now)
	case "request":
		c.Request(s.now)
	case "away":
		s.now = s.now.Add(s.duration(arg))
		s.rules.SkipAbsence(c, s.rules.Trigger.Text, s.now.Add(-s.duration(arg)), s.now)
	case "edit":
		old := s.rules.Trigger.Text
		s.rules.Trigger, _ = parse(arg)
		s.rules.Edit(c, old, s.now)
	case "backfill":
		from, until, _ := strings.Cut(arg, " ")
		if _, err := s.rules.Backfill(c, epoch.Add(s.duration(from)), epoch.Add(s.duration(until)), s.now); err != nil {
			s.log = append(s.log, "refused")
		}
	case "cancel":
		c.CancelBackfill()
	case "step":
		s.step(c)
	case "work":
		for s.step(c) {
		}
	case "next":
		outlook := s.rules.Outlook(c, s.now, false, nil)
		if outlook.Ended {
			s.log = append(s.log, "ended")
		} else {
			s.log = append(s.log, "next:"+short(outlook.DueAt))
		}
	default:
		s.t.Fatalf("no command %q", verb)
	}
}

// step does one run if one is ready. It logs its due time, with "m" if it is manual, "!" if it is
// missed, and the occurrences that it passed over.
func (s *schedule) step(c *plan.Cursor) bool {
	s.rules.Tidy(c)
	step, err := s.rules.Plan(&plan.Input{Cursor: *c, Now: s.now}, nil)
	if err != nil || !step.Ready {
		return false
	}
	o := &step.Run
	s.rules.Take(c, o)
	entry := short(o.DueAt)
	if o.Manual {
		entry = "m" + entry
	}
	if s.rules.TooLate(o, s.now) {
		entry += "!"
	}
	if o.Passed.Count > 0 {
		entry += fmt.Sprintf("(%d from %s)", o.Passed.Count, short(o.Passed.First))
	}
	s.log = append(s.log, entry)
	s.now = s.now.Add(s.takes)
	c.Finish(o, s.now)
	return true
}

// short gives a time as hours since the epoch.
func short(t time.Time) string { return fmt.Sprintf("%.4g", t.Sub(epoch).Hours()) }

func TestRules(t *testing.T) {
	catchUp := plan.Rules{CatchUp: true}
	for _, c := range []struct {
		name, trigger string
		rules         plan.Rules
		script, want  string
	}{
		{"on time", "@hourly", plan.Rules{}, "work; wait 1h; work; next", "1 next:2"},
		{"only the latest runs", "@hourly", plan.Rules{}, "wait 270m; work", "4(3 from 1)"},
		{"counting stops", "*/5 * * * *", plan.Rules{}, "wait 720h; work", "720(1000 from 0.08333)"},
		{"a rate keeps its grid", "@rate 1h", plan.Rules{}, "work; wait 150m; work; next", "0 2(1 from 1) next:3"},
		{"a delay counts from the end", "@delay 1h", plan.Rules{}, "takes 30m; work; next; wait 9h; step", "0 next:1.5 1.5"},
		{"once", "@at 2030-01-01T01:00:00Z", plan.Rules{}, "wait 9h; work; next", "1 ended"},
		{"initial delay", "@rate 1h", plan.Rules{InitialDelay: 30 * time.Minute}, "work; next", "next:0.5"},
		{"too late", "@hourly", plan.Rules{MaxLateness: time.Minute}, "wait 62m; work; wait 59m; work", "1! 2"},
		{"jitter puts a run off", "@hourly", plan.Rules{Jitter: time.Hour}, "wait 1h; work; next; wait 54m; work", "next:1 1"},
		{"but not a late one", "@hourly", plan.Rules{Jitter: time.Hour}, "wait 2h; work", "2(1 from 1)"},

		{"a pause drops runs", "@hourly", plan.Rules{}, "pause; wait 150m; work; resume; work; wait 30m; work", "3"},
		{"a pause keeps the grid", "@every 1h", plan.Rules{}, "pause; wait 150m; resume; next", "next:3"},
		{"requests merge, and pass a pause", "@hourly", plan.Rules{}, "pause; request; wait 2h; request; work", "m0"},
		{"kinds take turns", "@hourly", plan.Rules{}, "wait 1h; request; step; request; work", "m1 1 m1"},

		{"both triggers owe it", "0 2 * * *", plan.Rules{}, "wait 121m; edit 0 0 2 * * *; work; next", "2 next:26"},
		{"the new one has more", "0 2 * * *", plan.Rules{}, "wait 15h; edit 0 2,14 * * *; work; next", "2 next:26"},
		{"the new one has fewer", "@hourly", plan.Rules{}, "wait 5h; edit 0 3 * * *; work", "3(2 from 1)"},
		{"only the old one owes it", "0 2 * * *", plan.Rules{}, "wait 4h; edit 0 3 * * *; work; next", "next:27"},
		{"it has run", "0 2 * * *", plan.Rules{}, "wait 2h; work; edit 00 02 * * *; work", "2"},
		{"two edits", "0 2 * * *", plan.Rules{}, "wait 3h; edit 0 2,14 * * *; edit 0 2,15 * * *; work", "2"},
		{"the second drops it", "0 2 * * *", plan.Rules{}, "wait 3h; edit 0 2,14 * * *; edit 0 14 * * *; work", ""},
		{"a later one replaces it", "0 2 * * *", plan.Rules{}, "wait 3h; edit 0 2,14 * * *; wait 12h; work", "14(1 from 2)"},
		{"an edit in a pause", "0 2 * * *", plan.Rules{}, "pause; wait 3h; edit 0 2,14 * * *; resume; work", ""},
		{"nothing is owed while away", "0 2 * * *", plan.Rules{}, "away 2412h; work; next", "next:2426"},
		{"a short absence", "0 2 * * *", plan.Rules{}, "wait 121m; away 1m; work", "2"},

		{"catching up", "@hourly", catchUp, "wait 210m; work; next", "1 2 3 next:4"},
		{"a rate catches up", "@rate 1h", catchUp, "wait 150m; work", "0 1 2"},
		{"a pause postpones", "@hourly", catchUp, "pause; wait 150m; work; next; resume; work", "next:1 1 2"},
		{"lateness bounds it", "@hourly", plan.Rules{CatchUp: true, MaxLateness: 2 * time.Hour}, "wait 9h; work", "6!(5 from 1) 7 8 9"},
		{"edits keep the backlog", "@hourly", catchUp, "wait 2h; edit 30 * * * *; wait 2h; edit 15 * * * *; wait 1h; work", "1 2 2.5 3.5 4.25"},
		{"the backlog outlives an absence", "@hourly", catchUp, "wait 150m; away 5h; work; next", "1 2 next:8"},

		{"backfill", "@hourly", plan.Rules{}, "backfill -3h -1h; work; next", "m-3 m-2 next:1"},
		{"a rate's grid goes back", "@rate 1h", plan.Rules{}, "wait 15m; edit @rate 2h; work; backfill -5h 0h; work", "0.25(1 from 0) m-3.75 m-1.75"},
		{"it takes turns", "@hourly", catchUp, "wait 2h; backfill -3h 0h; work", "m-3 1 m-2 2 m-1"},
		{"repeating it changes nothing", "@hourly", plan.Rules{}, "backfill -2h 0h; step; backfill -2h 0h; work", "m-2 m-1"},
		{"another range", "@hourly", plan.Rules{}, "backfill -1h 0h; backfill -2h 0h; work; backfill -2h -1h; work", "refused m-1 m-2"},
		{"it keeps its trigger", "@hourly", plan.Rules{}, "backfill -2h 0h; edit 30 * * * *; work", "m-2 m-1"},
		{"cancelled", "@hourly", plan.Rules{}, "backfill -9h 0h; step; cancel; work", "m-9"},
		{"never too late", "@hourly", plan.Rules{MaxLateness: time.Second}, "backfill -1h 0h; work", "m-1"},
		{"of a single occurrence", "@at 2029-12-31T23:00:00Z", plan.Rules{}, "work; backfill -30m 0h; backfill -1h 0h; work", "-1 m-1"},
		{"bad ranges", "* * * * * *", plan.Rules{}, "backfill 0h 1h; backfill -1h -1h; backfill -28h 0h; backfill -999999h 0h", "refused refused refused refused"},
		{"a delay has none", "@delay 1h", plan.Rules{}, "backfill -2h 0h", "refused"},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := &schedule{t: t, rules: c.rules, stored: []byte("{}"), now: epoch}
			s.rules.Name, s.rules.Parse = "a", parse
			s.rules.Trigger, _ = parse(c.trigger)
			s.change(func(c *plan.Cursor) { c.Restart(epoch) })
			for command := range strings.SplitSeq(c.script, "; ") {
				verb, arg, _ := strings.Cut(command, " ")
				s.change(func(c *plan.Cursor) { s.do(c, verb, arg) })
			}
			if got := strings.Join(s.log, " "); got != c.want {
				t.Errorf("%s:\n got %s\nwant %s", c.script, got, c.want)
			}
		})
	}
}

func TestPlanningInAFleet(t *testing.T) {
	rules := plan.Rules{}
	rules.Trigger, _ = parse("@hourly")
	at := func(minutes time.Duration) time.Time { return epoch.Add(minutes * time.Minute) }
	unfinished := &plan.Occurrence{DueAt: at(-60)}
	for name, c := range map[string]struct {
		in        plan.Input
		run, wake time.Time
	}{
		"asleep":                     {plan.Input{Now: at(10)}, at(60), at(60)},
		"held until before the next": {plan.Input{Now: at(10), HeldUntil: at(11)}, time.Time{}, at(11)},
		"held past the next":         {plan.Input{Now: at(10), HeldUntil: at(99)}, time.Time{}, at(60)},
		"held while one is owed":     {plan.Input{Now: at(70), HeldUntil: at(999)}, time.Time{}, at(120)},
		"unfinished comes first":     {plan.Input{Now: at(70), Unfinished: unfinished}, at(-60), time.Time{}},
		"a head start for another":   {plan.Input{Now: at(10), ReadBeforeClaim: true}, time.Time{}, at(60).Add(100 * time.Millisecond)},
	} {
		c.in.Restart(epoch)
		step, err := rules.Plan(&c.in, nil)
		if err != nil || !step.Run.DueAt.Equal(c.run) || !step.Wake.Equal(c.wake) {
			t.Errorf("%s: got a run due at %v and a wake at %v, %v", name, step.Run.DueAt, step.Wake, err)
		}
	}
}
