package rules

import (
	"time"

	"github.com/belfry-go/belfry/internal/timeorder"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/mark"
)

// Change returns what a store must write to take a task from the record that it has, before, to after,
// which is a copy that [Apply] has taken through c. The caller gives after its new version.
//
// finisher is the retention from the options of the scheduler that writes.
func Change(before, after *driver.Record, c *Command, finisher driver.Retention, now time.Time) driver.Change {
	retain(after, finisher)
	write := driver.Write{
		Record:   after,
		Expect:   before.Version,
		From:     before.Phase(),
		Before:   before,
		Leased:   c.Verb.NeedsLease(),
		TakesKey: before.KeyHold == driver.KeyFree && after.KeyHold != driver.KeyFree,
	}
	return driver.Change{Writes: []driver.Write{write}, Appends: c.Appends, Marks: marksFor(before, after, c, now)}
}

// marksFor returns the marks that tell a task's partition, its parent, its children and its schedule of a change.
func marksFor(before, after *driver.Record, c *Command, now time.Time) (marks []driver.Mark) {
	if before.Phase() == after.Phase() && c.Verb != Retry {
		return nil
	}
	byPartition := (c.Verb == MakeReady || c.Verb == Hold) && after.State == driver.Queued
	switch {
	case after.Partition == "" || byPartition:
	case before.Reason == driver.Ready && after.Token == before.Token:
		marks = append(marks, mark.ForWithdrawal(after, now))
	default:
		marks = append(marks, mark.ForPartition(after, partitionWait(after, c)))
	}
	if after.State.Terminal() && after.Parent != "" {
		marks = append(marks, mark.ForTask(after.Parent, after.State != driver.Completed))
	}
	if after.State.Terminal() && HasChildren(after) && !c.NoChildToCancel {
		marks = append(marks, mark.ForEnd(after.ID))
	}
	if after.Spec.Occurrence != nil && before.State.Terminal() != after.State.Terminal() {
		marks = append(marks, runMark(after))
	}
	// A signal or a child's end that came while the handler ran found nothing to wake.
	if after.Reason == driver.Suspended && len(c.Suspension.Signals)+len(c.Suspension.Calls) > 0 {
		marks = append(marks, mark.ForTask(after.ID, true))
	}
	return marks
}

// partitionWait returns until when a task that failed with RetryAfter asks its partition to wait, also
// if that was its last attempt.
func partitionWait(r *driver.Record, c *Command) time.Time {
	if c.Verb != Fail || !c.Failure.HasWait {
		return c.HoldPartitionUntil
	}
	return timeorder.Later(c.HoldPartitionUntil, LastError(r).At.Add(c.Failure.Wait))
}

// InsertMarks returns the marks that go with new records: one for each partition that gets a task which
// is due.
func InsertMarks(records []driver.Record) (marks []driver.Mark) {
	var seen map[[2]string]bool
	for i := range records {
		r := &records[i]
		partition := [2]string{r.Queue, r.Partition}
		if r.Reason != driver.Held || seen[partition] {
			continue
		}
		if seen == nil {
			seen = map[[2]string]bool{}
		}
		seen[partition] = true
		marks = append(marks, mark.ForPartition(r, time.Time{}))
	}
	return marks
}

// Delete returns the change that deletes a finished task. Its children follow, by a mark.
func Delete(r *driver.Record) driver.Change {
	change := driver.Change{Deletes: []driver.Delete{{ID: r.ID, Expect: r.Version}}}
	if HasChildren(r) {
		change.Marks = []driver.Mark{mark.ForTask(r.ID, false)}
	}
	return change
}
