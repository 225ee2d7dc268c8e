package upgradetest_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

var echo = workload.NewKind[string, string]("echo", workload.TaskOptions{})

// work starts a scheduler whose handler says what it was given.
func (db upgraded) work(t *testing.T, o workload.Options) *workload.Scheduler {
	o.Store, o.Logger, o.PollInterval = db.tasks, quiet, 10*time.Millisecond
	s := closing(t, must(workload.New(o)))
	ok(echo.Handle(s, func(_ context.Context, task *workload.Task, text string) (string, error) {
		var checkpoint string
		_, err := task.LastCheckpoint(&checkpoint)
		return fmt.Sprintf("%d bytes, attempt %d, checkpoint %q", len(text), task.Attempt(), checkpoint), err
	}))
	ok(s.Start(t.Context()))
	return s
}

func TestTasksGoOn(t *testing.T) {
	onSQLStores(t, func(t *testing.T, db upgraded) {
		ctx, s := patience(t), db.work(t, workload.Options{Retention: -1, FailedRetention: -1})
		results := map[string]string{
			"":          `5 bytes, attempt 1, checkpoint ""`,
			"ready":     `3000 bytes, attempt 1, checkpoint ""`,
			"due":       `3 bytes, attempt 1, checkpoint ""`,
			"released":  `8 bytes, attempt 1, checkpoint "half"`,
			"abandoned": `9 bytes, attempt 2, checkpoint "half"`,
			"completed": "done",
		}
		old := db.oldRecords()
		for _, r := range old {
			if want, runs := results[r.Key]; runs {
				equal(t, "the result of "+r.Key, must(echo.Result(s, r.ID).Await(ctx)), want)
			}
		}
		for _, r := range old {
			if _, runs := results[r.Key]; !runs {
				equal(t, "untouched", describe(db.get(t, r.ID)), describe(r))
			}
			if r.Key != "" { // the old release's keys are held while their tasks are kept, also if they failed
				equal(t, "the holder of "+r.Key, must(echo.Submit(ctx, s, "again", workload.TaskOptions{Key: r.Key})).ID(), r.ID)
			}
		}
	})
}

// rewrite changes a record as a later release might.
func (db upgraded) rewrite(t *testing.T, id driver.TaskID, edit func(*driver.Record)) driver.Record {
	r := db.get(t, id)
	w := driver.Write{Record: &r, Expect: r.Version, From: r.Phase()}
	r.Version++
	r.Notes = &driver.Notes{Message: "from later", Unknown: laterNotes}
	edit(&r)
	equal(t, "applied", must(db.tasks.Apply(t.Context(), []driver.Change{{Writes: []driver.Write{w}}})), []bool{true})
	return r
}

var laterNotes = map[string]json.RawMessage{"added": json.RawMessage(`{"n":9007199254740993}`)}

func TestTasksOfALaterFormatAreLeftWhole(t *testing.T) {
	onSQLStores(t, func(t *testing.T, db upgraded) {
		ctx := patience(t)
		var later []driver.Record
		for _, r := range db.oldRecords() {
			later = append(later, db.rewrite(t, r.ID, func(r *driver.Record) { r.Format = driver.Format + 1 }))
		}

		// A newer task is woken, claimed, completed and pruned, so each of those has passed them over.
		s := db.work(t, workload.Options{Retention: time.Millisecond, FailedRetention: time.Millisecond})
		id := must(echo.Submit(ctx, s, "", workload.TaskOptions{RunAt: time.Now().Add(10 * time.Millisecond), Priority: -9})).ID()
		for db.get(t, id).ID != "" {
			ok(ctx.Err())
			time.Sleep(5 * time.Millisecond)
		}

		for _, r := range later {
			must(s.Status(ctx, r.ID))
			_, leaseErr := s.AcquireLease(ctx, r.ID, "owner", time.Hour)
			for call, err := range map[string]error{"AcquireLease": leaseErr, "Retry": s.Retry(ctx, r.ID), "Reschedule": s.Reschedule(ctx, r.ID, time.Now())} {
				if err == nil {
					t.Errorf("%s of %q was not refused", call, r.Key)
				}
			}
			if err := s.Cancel(ctx, r.ID); err == nil && !r.State.Terminal() && !r.CancelRequested() {
				t.Errorf("Cancel of %q was not refused", r.Key)
			}
		}
		for name, bulk := range map[string]func(context.Context, workload.Filter) (int, error){
			"RetryAll": s.RetryAll, "CancelAll": s.CancelAll, "DeleteAll": s.DeleteAll,
		} {
			n, _ := bulk(ctx, workload.Filter{Kind: "echo"}) // it may refuse them, or pass them over
			equal(t, name, n, 0)
		}
		for _, r := range later {
			got := db.get(t, r.ID)
			equal(t, r.Key, describe(got), describe(r))
			equal(t, "its unknown notes", got.Notes.Unknown, laterNotes)
		}
	})
}

func TestNotesOfALaterReleaseOutliveARun(t *testing.T) {
	onSQLStores(t, func(t *testing.T, db upgraded) {
		old := db.oldRecords()
		id := old[slices.IndexFunc(old, func(r driver.Record) bool { return r.Key == "abandoned" })].ID
		db.rewrite(t, id, func(*driver.Record) {})
		must(echo.Result(db.work(t, workload.Options{}), id).Await(patience(t)))
		notes := db.get(t, id).Notes
		equal(t, "errors", len(notes.Errors), 1)
		equal(t, "unknown notes", notes.Unknown, laterNotes)
	})
}
