package claim

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/belfry-go/belfry/internal/plan"
	"github.com/belfry-go/belfry/internal/runlog"
	"github.com/belfry-go/belfry/internal/timeorder"
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// multiples is a trigger that fires at each multiple of a duration, and has that as its text.
type multiples time.Duration

func (m multiples) String() string { return time.Duration(m).String() }

func (m multiples) Next(h struct{ Since, DueAt, CompletedAt time.Time }, now time.Time) time.Time {
	period := time.Duration(m)
	return timeorder.Later(timeorder.Later(h.Since, h.DueAt).Truncate(period).Add(period), now.Truncate(period))
}

func parseMultiples(text string) (plan.Trigger, bool) {
	d, err := time.ParseDuration(text)
	t := plan.NewTrigger(multiples(d))
	t.Custom = false
	return t, err == nil
}

// script applies commands, such as "wait 1h; grant; crash", to a record that is stored between them.
type script struct {
	t     *testing.T
	terms Terms
	now   time.Time
	log   []string
}

func (s *script) do(r *Record, verb, arg string) {
	rules := s.terms.Rules
	switch verb {
	case "wait":
		d, _ := time.ParseDuration(arg)
		s.now = s.now.Add(d)
	case "host": // a new instance, with the given trigger
		rules.Trigger, _ = parseMultiples(arg)
		r.register(registration{terms: &s.terms, editedAt: s.now, addedAt: s.now}, s.now)
	case "as": // an instance that has been running all along
		rules.Trigger, _ = parseMultiples(arg)
	case "grant":
		s.grant(r)
	case "run":
		if s.grant(r) {
			r.release(Ending{Outcome: runlog.Succeeded}, s.now)
		}
	case "stop":
		r.release(Ending{Outcome: runlog.Canceled, CutShort: true}, s.now)
	case "crash":
		if r.takeOver(s.now) {
			s.log = append(s.log, "abandoned")
		}
	case "giveBack":
		r.giveBack()
	case "pause":
		r.Pause()
	case "request":
		r.Request(s.now)
	case "remove":
		r.remove(s.now)
	case "bury":
		r.bury(s.now)
	case "expired":
		s.log = append(s.log, fmt.Sprint(r.expired(s.now)))
	default:
		s.t.Fatalf("no command %q", verb)
	}
}

// grant logs the due hour and attempt of the run that is ready, or a dash if there is none.
func (s *script) grant(r *Record) bool {
	step, _ := s.terms.Rules.Plan(&plan.Input{Cursor: r.Cursor, Now: s.now, Unfinished: r.unfinished()}, nil)
	if !step.Ready {
		s.log = append(s.log, "-")
		return false
	}
	before := r.Token
	r.grant(&step, &s.terms, holder{"x", 1}, s.now)
	if r.Token <= before {
		s.t.Errorf("the token went from %d to %d", before, r.Token)
	}
	s.log = append(s.log, fmt.Sprintf("%g#%d", r.Run.DueAt.Sub(epoch).Hours(), r.Run.Attempt))
	return true
}

func TestRules(t *testing.T) {
	const fourCrashes = "wait 1h; grant; crash; grant; crash; grant; crash; grant; crash; run"
	for _, c := range []struct{ name, options, script, want string }{
		{"an occurrence is granted once", "", "run; wait 1h; run; run", "- 1#1 -"},
		{"a crash loses the run", "", "wait 1h; grant; crash; run", "1#1 -"},
		{"recovery comes first", "recover", "wait 1h; grant; crash; wait 2h; run; run", "1#1 1#2 3#1"},
		{"recovery has a limit", "recover", fourCrashes, "1#1 1#2 1#3 1#4 abandoned -"},
		{"which stops do not count towards", "recover", strings.ReplaceAll(fourCrashes, "crash", "stop"), "1#1 1#2 1#3 1#4 1#5"},
		{"and which can be lifted", "recover persist", fourCrashes, "1#1 1#2 1#3 1#4 1#5"},
		{"a pause holds recovery back", "recover", "wait 1h; grant; stop; pause; run; request; run; run", "1#1 - 1#2 1#1"},

		{"a grant is given back", "", "wait 1h; grant; giveBack; run", "1#1 1#1"},
		{"and can then be passed over", "", "wait 1h; grant; giveBack; wait 1h; run", "1#1 2#1"},
		{"but not in a catch-up", "catchup", "wait 1h; grant; giveBack; wait 1h; run; run", "1#1 1#1 2#1"},
		{"a request is given back", "", "request; grant; giveBack; run; run", "0#1 0#1 -"},
		{"a recovery is given back", "recover", "wait 1h; grant; stop; grant; giveBack; run", "1#1 1#2 1#2"},
		{"a run from before an edit is given back", "", "wait 70m; host 30m; grant; giveBack; run", "1#1 1#1"},

		{"a restart is no edit", "", "wait 70m; host 1h; run", "1#1"},
		{"a new trigger owes nothing of its own", "", "wait 40m; host 30m; run", "-"},
		{"a rollback is no edit", "", "host 7h; as 1h; wait 1h; run; wait 70m; host 1h; run", "1#1 2#1"},

		{"nothing is owed after a removal", "", "remove; wait 330m; host 1h; run; wait 30m; run", "- 6#1"},
		{"a run elsewhere clears it", "", "remove; wait 1h; run; wait 70m; host 1h; run", "1#1 2#1"},
		{"a removed record expires", "", "remove; wait 719h; expired; wait 1h; expired", "false true"},
		{"one that was only stopped never does", "", "wait 9999h; expired", "false"},
		{"a tombstone expires", "", "bury; wait 23h; expired; wait 1h; expired", "false true"},
		{"it repeats no run meanwhile", "", "wait 1h; run; bury; run", "1#1 -"},
		{"a new host begins anew", "catchup", "pause; bury; wait 330m; host 1h; run; wait 30m; run; expired", "- 6#1 false"},
	} {
		t.Run(c.name, func(t *testing.T) {
			has := func(option string) bool { return strings.Contains(c.options, option) }
			rules := &plan.Rules{CatchUp: has("catchup"), Parse: parseMultiples}
			s := &script{t: t, now: epoch, terms: Terms{Rules: rules, Lease: time.Minute, Recover: has("recover"), RecoverAlways: has("persist")}}
			stored := new(Record).encode()
			for command := range strings.SplitSeq("host 1h; "+c.script, "; ") {
				r, err := Decode(stored)
				if err != nil {
					t.Fatal(err)
				}
				verb, arg, _ := strings.Cut(command, " ")
				s.do(r, verb, arg)
				stored = r.encode()
			}
			if got := strings.Join(s.log, " "); got != c.want {
				t.Errorf("%s:\n got %s\nwant %s", c.script, got, c.want)
			}
		})
	}
}
