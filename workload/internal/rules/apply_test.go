package rules

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/mark"
)

var (
	epoch   = time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)
	errBoom = errors.New("boom")
)

func at(seconds int) time.Time { return epoch.Add(time.Duration(seconds) * time.Second) }

// describe says what a transcript compares, leaving out what is zero.
func describe(r *driver.Record) string {
	words := []string{r.State.String()}
	if r.State == driver.Queued {
		words = []string{r.Reason.String()}
	}
	add := func(show bool, format string, args ...any) {
		if show {
			words = append(words, fmt.Sprintf(format, args...))
		}
	}
	add(r.Attempt > 0, "attempt %d", r.Attempt)
	add(!r.WakeAt.IsZero(), "wakes %v", r.WakeAt.Sub(epoch).Seconds())
	add(r.KeyHold != driver.KeyFree, "holds its key")
	add(r.CancelRequested(), "asked to stop")
	add(r.Rank == 0 && (r.Reason == driver.Ready || r.Reason == driver.Held), "at the back")
	return strings.Join(words, ", ")
}

// line is one line of a transcript: at a time, a command gives a record or a refusal.
type line struct {
	at      int
	command Command
	want    string
}

var claimFor30s = Command{Verb: Acquire, Lease: 30 * time.Second}

func failWith(err error) Command { return Command{Verb: Fail, Failure: NewFailure(err)} }

func failFor(seconds int) Command {
	return failWith(belfry.RetryAfter(errBoom, time.Duration(seconds)*time.Second))
}

func afterSteps(steps int, c Command) Command {
	c.Steps = steps
	return c
}

func do(verb Verb) Command { return Command{Verb: verb} }

var transcripts = map[string]struct {
	task  driver.Record
	lines []line
}{
	"a task runs and completes": {driver.Record{Spec: &driver.Spec{MaxAttempts: 1}}, []line{
		{0, do(Accept), "ready, at the back"},
		{1, claimFor30s, "running, attempt 1, wakes 31"},
		{2, claimFor30s, "workload: task is leased"},
		{10, Command{Verb: Renew, Lease: time.Minute}, "running, attempt 1, wakes 70"},
		{69, do(Complete), "completed, attempt 1"},
		{69, do(Complete), "workload: stale lease"},
		{70, do(Cancel), "workload: nothing to change"},
		{70, do(Retry), "workload: task cannot be retried: it is completed"},
	}},
	"failures back off until the attempts are used up": {driver.Record{Key: "k", Spec: &driver.Spec{MaxAttempts: 2, Unique: driver.UnlessFailed}}, []line{
		{0, do(Accept), "ready, holds its key, at the back"},
		{0, claimFor30s, "running, attempt 1, wakes 30, holds its key"},
		{1, failFor(9), "backing off, attempt 1, wakes 10, holds its key"},
		{9, do(Tick), "workload: nothing to change"},
		{10, do(Tick), "ready, attempt 1, holds its key, at the back"},
		{10, claimFor30s, "running, attempt 2, wakes 40, holds its key"},
		{11, failFor(9), "failed, attempt 2"},
		{12, do(Retry), "ready, holds its key, at the back"},
	}},
	"a lost lease costs an attempt, and not the place in the queue": {driver.Record{Spec: &driver.Spec{MaxAttempts: 2}}, []line{
		{0, do(Accept), "ready, at the back"},
		{0, claimFor30s, "running, attempt 1, wakes 30"},
		{30, do(Complete), "workload: stale lease"},
		{30, do(Tick), "ready, attempt 1"},
		{31, claimFor30s, "running, attempt 2, wakes 61"},
		{61, do(Tick), "failed, attempt 2"},
	}},
	"handing back and snoozing cost no attempt": {driver.Record{Spec: &driver.Spec{MaxAttempts: 1}}, []line{
		{0, do(Accept), "ready, at the back"},
		{0, claimFor30s, "running, attempt 1, wakes 30"},
		{1, do(Release), "ready"},
		{1, claimFor30s, "running, attempt 1, wakes 31"},
		{2, Command{Verb: Snooze, Wait: time.Minute}, "scheduled, wakes 62"},
		{3, do(Reschedule), "ready, at the back"},
	}},
	"an at-most-once task is handed back only before its handler is called": {driver.Record{Key: "k", Spec: &driver.Spec{AtMostOnce: true, MaxAttempts: 1, Unique: driver.UnlessFailed}}, []line{
		{0, do(Accept), "ready, holds its key, at the back"},
		{0, claimFor30s, "running, attempt 1, wakes 30, holds its key"},
		{1, do(Decline), "ready, holds its key"},
		{1, claimFor30s, "running, attempt 1, wakes 31, holds its key"},
		{2, do(Release), "failed, attempt 1, holds its key"},
	}},
	"a cancel ends a running task unless it succeeds": {driver.Record{Spec: &driver.Spec{MaxAttempts: 5}}, []line{
		{0, do(Accept), "ready, at the back"},
		{0, claimFor30s, "running, attempt 1, wakes 30"},
		{1, do(Cancel), "running, attempt 1, wakes 30, asked to stop"},
		{2, Command{Verb: Snooze, Wait: time.Minute}, "canceled, attempt 1, asked to stop"},
		{3, do(Retry), "ready, at the back"},
		{3, claimFor30s, "running, attempt 1, wakes 33"},
		{4, do(Cancel), "running, attempt 1, wakes 33, asked to stop"},
		{5, do(Complete), "completed, attempt 1, asked to stop"},
	}},
	"the deadline counts from RunAt, and waits only so long for an owner": {driver.Record{RunAt: at(100), Spec: &driver.Spec{MaxAttempts: 5, Deadline: 10 * time.Second}}, []line{
		{0, do(Accept), "scheduled, wakes 100"},
		{1, Command{Verb: Reschedule, At: at(200)}, "scheduled, wakes 200"},
		{200, do(Tick), "ready, wakes 210, at the back"},
		{201, claimFor30s, "running, attempt 1, wakes 210"},
		{210, do(Tick), "running, attempt 1, wakes 215"},
		{215, do(Tick), "expired, attempt 1"},
	}},
	"a debounce moves a task until it has started": {driver.Record{Key: "k", RunAt: at(10), Spec: &driver.Spec{MaxAttempts: 5, Unique: driver.UntilStarted}}, []line{
		{0, do(Accept), "scheduled, wakes 10, holds its key"},
		{10, do(Tick), "ready, holds its key, at the back"},
		{11, Command{Verb: Replace, At: at(21)}, "scheduled, wakes 21, holds its key"},
		{21, do(Tick), "ready, holds its key, at the back"},
		{21, claimFor30s, "running, attempt 1, wakes 51"},
		{22, do(Decline), "ready"},
		{22, do(TakeKeyBack), "ready, holds its key"},
		{22, Command{Verb: Replace, At: at(40)}, "scheduled, wakes 40, holds its key"},
		{40, do(Tick), "ready, holds its key, at the back"},
		{40, claimFor30s, "running, attempt 1, wakes 70"},
		{41, do(TakeKeyBack), "workload: nothing to change"},
		{42, do(Release), "ready"},
		{42, claimFor30s, "running, attempt 1, wakes 72"},
		{43, do(Decline), "ready"},
		{43, do(TakeKeyBack), "workload: nothing to change"},
		{43, Command{Verb: Replace, At: at(60)}, "workload: nothing to change"},
	}},
	"a task with a partition is held whenever it becomes due": {driver.Record{Partition: "p", Spec: &driver.Spec{MaxAttempts: 5}}, []line{
		{0, do(Accept), "held, at the back"},
		{0, claimFor30s, "workload: no task is ready: it is held by a limit on its partition"},
		{0, do(MakeReady), "ready, at the back"},
		{0, Command{Verb: MoveUp, Rank: -1}, "ready"},
		{0, do(Hold), "held"},
		{0, do(MakeReady), "ready, at the back"},
		{1, claimFor30s, "running, attempt 1, wakes 31"},
		{2, failFor(0), "held, attempt 1, at the back"},
	}},
	"only the failures since the last step count": {driver.Record{Spec: &driver.Spec{MaxAttempts: 2}}, []line{
		{0, do(Accept), "ready, at the back"},
		{0, claimFor30s, "running, attempt 1, wakes 30"},
		{0, failFor(0), "ready, attempt 1, at the back"},
		{0, claimFor30s, "running, attempt 2, wakes 30"},
		{30, afterSteps(1, do(Tick)), "ready, attempt 2"},
		{30, claimFor30s, "running, attempt 3, wakes 60"},
		{31, afterSteps(1, failFor(0)), "failed, attempt 3"},
	}},
	"a suspended task wakes for its wait, its time or its deadline": {driver.Record{Spec: &driver.Spec{MaxAttempts: 1, Deadline: time.Hour}}, []line{
		{0, do(Accept), "ready, wakes 3600, at the back"},
		{0, claimFor30s, "running, attempt 1, wakes 30"},
		{1, Command{Verb: Suspend, Suspension: &driver.Suspension{}}, "suspended, wakes 3600"},
		{2, do(Wake), "ready, wakes 3600, at the back"},
		{2, claimFor30s, "running, attempt 1, wakes 32"},
		{3, Command{Verb: Suspend, Suspension: &driver.Suspension{}, At: at(50)}, "suspended, wakes 50"},
		{3600, do(Tick), "expired"},
	}},
	"a task of a later release is left alone": {driver.Record{Format: driver.Format + 1, State: driver.Queued, Spec: &driver.Spec{}}, []line{
		{0, do(Cancel), "workload: the task needs a newer release of Belfry"},
	}},
}

func TestTranscripts(t *testing.T) {
	for name, transcript := range transcripts {
		t.Run(name, func(t *testing.T) {
			r := transcript.task
			for i, l := range transcript.lines {
				l.command.Token = r.Token
				before := describe(&r)
				err := Apply(&r, &l.command, at(l.at))
				got := describe(&r)
				if err != nil && got != before {
					t.Errorf("line %d: a refusal changed the record to %q", i+1, got)
				}
				if err != nil {
					got = err.Error()
				}
				if got != l.want {
					t.Fatalf("line %d: got %q, want %q", i+1, got, l.want)
				}
				r.Rank = 1 // as the caller gives it one
			}
		})
	}
}

func TestBackoffTooShortForAWriteIsSkipped(t *testing.T) {
	for backoff, want := range map[time.Duration]driver.Reason{time.Millisecond: driver.Ready, time.Second: driver.BackingOff} {
		r := driver.Record{State: driver.Running, Attempt: 1, Spec: &driver.Spec{MaxAttempts: 2, Backoff: backoff}}
		c := failWith(errBoom)
		c.NegligibleBackoff = time.Millisecond
		if err := Apply(&r, &c, epoch); err != nil || r.Reason != want {
			t.Errorf("a backoff of %v gave %v and %v, want %v", backoff, r.Reason, err, want)
		}
	}
}

func TestChangesLeaveTheirMarks(t *testing.T) {
	parent := &driver.Notes{HasChildren: true}
	for _, c := range []struct {
		task    driver.Record
		command Command
		want    string
	}{
		{driver.Record{}, do(Complete), ""},
		{driver.Record{Partition: "p"}, Command{Verb: Renew, Lease: time.Second}, ""},
		{driver.Record{Partition: "p"}, do(Complete), "p q\x1fp"},
		{driver.Record{Partition: "p"}, failFor(5), "p q\x1fp until 5s"},
		{driver.Record{Parent: "mother"}, do(Complete), "t mother"},
		{driver.Record{Parent: "mother"}, failWith(errBoom), "t mother after a failure"},
		{driver.Record{Notes: parent}, do(Complete), "t me"},
		{driver.Record{}, Command{Verb: Suspend, Suspension: &driver.Suspension{}, At: at(5)}, ""},
		{driver.Record{}, Command{Verb: Suspend, Suspension: &driver.Suspension{Signals: []string{"s"}}}, "t me after a failure"},
	} {
		before := c.task
		before.ID, before.Queue, before.State, before.Attempt, before.Spec = "me", "q", driver.Running, 1, &driver.Spec{MaxAttempts: 1}
		after := before
		if err := Apply(&after, &c.command, epoch); err != nil {
			t.Fatal(err)
		}
		var marks strings.Builder
		for _, stored := range Change(&before, &after, &c.command, driver.Retention{}, epoch).Marks {
			m := mark.Decode(stored)
			fmt.Fprintf(&marks, "%c %s", m.Topic, m.Subject)
			if m.Topic == mark.Partition && !m.HeldUntil().IsZero() {
				fmt.Fprint(&marks, " until ", m.HeldUntil().Sub(epoch))
			}
			if m.Topic == mark.Task && m.ChildMayHaveFailed() {
				marks.WriteString(" after a failure")
			}
		}
		if got := marks.String(); got != c.want {
			t.Errorf("%+v on %+v left %q, want %q", c.command, c.task, got, c.want)
		}
	}
}
