//go:build unix

package faulttest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

const taskSteps = 4

// style is what a task does.
type style string

const (
	quick   style = "quick"   // returns at once
	once    style = "once"    // takes a while, and runs at most once
	stepped style = "stepped" // saves each step, and ignores its context, as a stale worker must
	booked  style = "booked"  // commits each step with a row of the ledger
	flaky   style = "flaky"   // fails its first attempt
	doomed  style = "doomed"  // fails for good
	hanging style = "hanging" // waits to be cancelled, or for its deadline
)

// order is a task's arguments. Its number is the test's name for it, since a submission that fails
// gives no ID.
type order struct {
	N     int64
	Style style

	Padding string `json:",omitzero"`
}

// mark is a checkpoint or a result: which attempt wrote it, and after which step.
type mark struct {
	Token uint64 `json:",omitzero"`
	Step  int    `json:",omitzero"`
}

var (
	persistent = workload.TaskOptions{Retry: belfry.RetryPolicy{MaxAttempts: 1000, Backoff: 20 * time.Millisecond, MaxBackoff: 200 * time.Millisecond}}
	orderKind  = workload.NewKind[order, mark](`order {1} "é"?`, persistent)
	fedKind    = workload.NewKind[occurrence, struct{}]("fed", persistent)
)

// workerConfig configures one process of the task scenario. It submits tasks, runs them, and hosts
// schedules that feed more.
type workerConfig struct {
	Store     Address
	Skew      time.Duration
	Life      int64         // different for each process
	Lease     time.Duration // on tasks
	Schedules int
	Bulk      int           // tasks in a SubmitEach; 0 for a process that submits nothing
	Pace      time.Duration // the longest pause between a submitter's calls
	Slots     int           // for handlers
	Deaf      bool          // it gets no notices from the store, and relies on polling
	Retention time.Duration
	Queues    int // over which its tasks are spread
	Padding   int // bytes, in one of eight tasks that are not submitted in bulk

	Everything bool // it also uses the features in soakworker_test.go
}

// workerReport holds one of its fields.
type workerReport struct {
	Run  sighting     `json:",omitzero"`
	Task taskSighting `json:",omitzero"`
}

// taskSighting is something that a process did to a task. Its times are those of a sighting.
type taskSighting struct {
	What string
	At   int64
	N    int64 `json:",omitzero"`

	Style style             `json:",omitzero"`
	Way   way               `json:",omitzero"`
	Count int               `json:",omitzero"` // of tasks, numbered from N
	IDs   []workload.TaskID `json:",omitzero"`
	Token uint64            `json:",omitzero"`
	Mark  mark              `json:",omitzero"`
	State workload.State    `json:",omitzero"`
	Since int64             `json:",omitzero"` // when the call was made
}

var workerRole = NewRole("worker", work)

func work(ctx context.Context, c workerConfig, report func(workerReport)) error {
	client := connectWhenUp(ctx, c.Store)
	if ctx.Err() != nil {
		return nil
	}
	w := &worker{config: c, client: client, report: func(s taskSighting) {
		s.At = time.Now().UnixNano()
		report(workerReport{Task: s})
	}}
	w.store = &spy{Store: client.Tasks, report: w.report, deaf: c.Deaf}
	var err error
	w.Scheduler, err = workload.New(workload.Options{
		Store: w.store, Clock: SkewedClock(c.Skew), Lease: c.Lease, PollInterval: c.Lease / 4,
		MaxConcurrent: c.Slots, Retention: c.Retention, FailedRetention: c.Retention, Logger: silent,
		Instance: "worker", // all share one name, so that only the token tells them apart
	})
	if err != nil {
		return err
	}
	if c.Everything {
		if err := w.handleEverything(); err != nil {
			return err
		}
	}
	err = errors.Join(
		orderKind.Handle(w.Scheduler, w.handle),
		fedKind.Handle(w.Scheduler, func(context.Context, *workload.Task, occurrence) (struct{}, error) { return struct{}{}, nil }),
		w.Start(context.Background()),
	)
	if err != nil {
		return err
	}
	in := &instance{
		changes: c.Everything && c.Schedules > 0,
		report:  func(s sighting) { report(workerReport{Run: s}) },
		book: fedKind.Job(w.Scheduler, func(run belfry.ScheduledRun) occurrence {
			return occurrence{run.Name, run.DueAt.UnixNano()}
		}),
	}
	var group errgroup.Group
	group.Go(func() error { return in.run(ctx, client.Guard, c.Skew, c.Schedules) })
	if c.Bulk > 0 && c.Everything {
		w.useEverything(ctx, &group)
	}
	if c.Bulk > 0 {
		w.submitUntil(ctx)
	}
	return errors.Join(group.Wait(), w.Stop(context.Background()))
}

type worker struct {
	*workload.Scheduler
	config workerConfig
	client *Client
	store  *spy
	report func(taskSighting)
}

func (w *worker) handle(ctx context.Context, t *workload.Task, o order) (mark, error) {
	var last mark
	if _, err := t.LastCheckpoint(&last); err != nil {
		return mark{}, belfry.Permanent(err)
	}
	if o.Padding != "" && o.Padding != largeText[:w.config.Padding] {
		return mark{}, belfry.Permanent(errors.New("the payload has changed"))
	}
	w.report(taskSighting{What: "start", N: o.N, Token: t.Token(), Mark: last})
	result := mark{Token: t.Token()}
	switch o.Style {
	case once:
		pause(ctx, rand.N(w.config.Lease/2))
		return result, ctx.Err()
	case stepped, booked:
		for result.Step = last.Step; result.Step < taskSteps; {
			result.Step++
			if err := w.step(ctx, t, o, result); err != nil {
				return mark{}, err
			}
		}
	case flaky:
		if t.Attempt() == 1 {
			return mark{}, errors.New("flaky")
		}
	case doomed:
		return mark{}, belfry.Permanent(errors.New("doomed"))
	case hanging:
		<-ctx.Done()
		return mark{}, ctx.Err()
	}
	return result, nil
}

// step saves m, and reports what the store said.
func (w *worker) step(ctx context.Context, t *workload.Task, o order, m mark) (err error) {
	time.Sleep(rand.N(w.config.Lease / 3))
	ctx = context.WithoutCancel(ctx)
	s := taskSighting{What: "saved", N: o.N, Mark: m, Since: time.Now().UnixNano()}
	if o.Style == stepped {
		err = t.Checkpoint(ctx, m)
	} else {
		err = w.inTx(ctx, o.N, m.Step, func(ctx context.Context, tx workload.Tx) error {
			if m.Step == taskSteps {
				return t.CompleteTx(ctx, tx, m)
			}
			return t.CheckpointTx(ctx, tx, m)
		})
	}
	if err == nil {
		w.report(s)
	} else if errors.Is(err, workload.ErrStaleLease) {
		if w.report(taskSighting{What: "refused"}); o.Style == stepped {
			return nil // it goes on to its next step, and in the end returns a result
		}
	}
	return err
}

// inTx runs fn in a transaction that adds a row to the ledger. Step 0 is a task's submission.
func (w *worker) inTx(ctx context.Context, n int64, step int, fn func(context.Context, workload.Tx) error) error {
	ctx, cancel := context.WithTimeout(ctx, 3*w.config.Lease)
	defer cancel()
	return w.client.InTx(ctx, fmt.Sprintf("INSERT INTO ledger VALUES (%d, %d)", n, step), func(tx workload.Tx) error {
		return fn(ctx, txOf{tx, w.store})
	})
}
