package worker

import (
	"context"
	"fmt"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// Workflow is the state of an attempt that has steps, waits or output.
type Workflow interface {
	// Amend adds to the attempt's outcome what the workflow has recorded, and has yet to.
	Amend(outcome rules.Command) rules.Command
}

// Workflow returns the attempt's workflow, or nil.
func (l *Leased) Workflow() Workflow {
	if w := l.workflow.Load(); w != nil {
		return *w
	}
	return nil
}

// SetWorkflow gives the attempt a workflow unless it has one, and returns the one that it has.
func (l *Leased) SetWorkflow(w Workflow) Workflow {
	l.workflow.CompareAndSwap(nil, &w)
	return l.Workflow()
}

// ErrCompleted is the error of a write that comes after the handler's transaction has completed the task.
var ErrCompleted = fmt.Errorf("%w: CompleteTx has completed the task", rules.ErrStaleLease)

// Commit gives a change the condition that the attempt still has its lease, and makes it.
//
// A change that is refused under a live lease has mostly met a lock, and is tried again. If isMade is not
// nil, it is first asked whether an earlier try has made the change.
func (l *Leased) Commit(change *driver.Change, isMade func(context.Context) (bool, error)) error {
	c := l.worker.Client
	change.Fence = driver.Fence{Task: l.id, Token: l.Token}
	return l.KeepTrying(func(ctx context.Context) error {
		for tries := 1; ; tries++ {
			if applied, err := l.tryCommit(ctx, change); applied || err != nil {
				return err
			}
			r, err := c.Get(ctx, l.id)
			if err != nil {
				return err
			}
			l.observe(r.Record)
			if err := l.checkLease(r); err != nil {
				return err
			}
			if isMade != nil {
				made, err := isMade(ctx)
				if err != nil {
					return err
				}
				if made {
					return c.Confirm(ctx)
				}
			}
			// Many children may take so long to send that a renewal always rewrites the record first.
			if l.mustAdopt(change) {
				adopt := l.Command(rules.Adopt)
				if err := l.writeNow(&adopt); err != nil {
					return err
				}
			}
			if err := client.BackOff(ctx, tries); err != nil {
				return err
			}
		}
	})
}

// tryCommit leaves the task's record as it is, except to note there that the task has children. Without
// that, they would not be cancelled if the task ended while its worker was dead.
func (l *Leased) tryCommit(ctx context.Context, change *driver.Change) (applied bool, err error) {
	c := l.worker.Client
	if !l.mustAdopt(change) {
		return c.Apply(ctx, change)
	}
	adopt := l.Command(rules.Adopt)
	whole, err := c.Propose(l.Record(), &adopt, c.Now())
	if err != nil {
		return false, nil // the record may be out of date
	}
	client.Merge(&whole, *change)
	whole.Fence = driver.Fence{} // its write needs the lease already
	applied, err = c.Apply(ctx, &whole)
	if applied {
		l.observe(whole.Writes[0].Record)
	}
	return applied, err
}

func (l *Leased) mustAdopt(change *driver.Change) bool {
	return len(change.Inserts) > 0 && !rules.HasChildren(l.Record())
}

func (l *Leased) checkLease(r client.Reading) error {
	switch {
	case l.isCompletedIn(r.Record):
		return ErrCompleted
	case !l.isRunningIn(r.Record) || driver.Reached(r.ExpiresAt, r.Now):
		return rules.ErrStaleLease
	}
	return nil
}

// AppendIn adds items to the task's logs in the handler's own transaction.
func (l *Leased) AppendIn(ctx context.Context, tx driver.Tx, items []driver.LogItem) error {
	change := driver.Change{Fence: driver.Fence{Task: l.id, Token: l.Token}, Appends: items}
	applied, err := l.worker.Client.ApplyIn(ctx, tx, &change)
	if err == nil && !applied { // a transaction waits for locks, so only the fence can have refused it
		return rules.ErrStaleLease
	}
	return err
}
