package workload

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/ident"
	"github.com/belfry-go/belfry/internal/lifecycle"
)

// Status is where a task stands. It holds no payload, result, checkpoint or token: see
// [Scheduler.Contents]. Its times are on the store's clock, and zero where they do not apply.
type Status struct {
	ID       TaskID
	Kind     string // or the name of a closure
	Queue    string
	Key      string
	Priority int
	Metadata map[string]string

	State           State
	CancelRequested bool // while it ran
	Attempt         int  // how many have begun
	MaxAttempts     int
	Owner           string // of the running attempt, or of the one that finished the task

	Progress float64 // as last reported; 1 once the task has completed
	Message  string
	Errors   []AttemptError // the last ten, oldest first

	CreatedAt  time.Time
	RunAt      time.Time // not before this, by request or by backoff
	Deadline   time.Time
	StartedAt  time.Time // of the last attempt
	FinishedAt time.Time
}

func (r *Record) status() Status {
	n := r.notes()
	if r.State == Completed {
		n.Progress = 1
	}
	errs := slices.Clone(n.Errors)
	for i := range errs {
		errs[i].err = nil
	}
	return Status{
		ID: r.ID, Kind: r.Kind, Queue: r.Queue, Key: r.Key, Priority: r.Priority, Metadata: maps.Clone(r.Spec.Metadata),
		State: r.State, CancelRequested: n.CancelRequested, Attempt: r.Attempt, MaxAttempts: r.Spec.MaxAttempts, Owner: r.Owner,
		Progress: n.Progress, Message: n.Message, Errors: errs,
		CreatedAt: r.CreatedAt, RunAt: r.RunAt, Deadline: r.Deadline, StartedAt: r.StartedAt, FinishedAt: r.FinishedAt,
	}
}

// looksLike reports whether two readings of a task have the same Status.
func (r *Record) looksLike(other *Record) bool {
	a, b := r.notes(), other.notes()
	return r.State == other.State && r.Token == other.Token && r.Attempt == other.Attempt &&
		a.CancelRequested == b.CancelRequested && a.Progress == b.Progress && a.Message == b.Message
}

// Status returns a task's status, or [ErrNotFound].
func (s *Scheduler) Status(ctx context.Context, id TaskID) (Status, error) {
	if err := s.admitOn(ctx, OpStatus, id, ""); err != nil {
		return Status{}, err
	}
	r, err := s.read(ctx, id, 0)
	if err != nil {
		return Status{}, err
	}
	return r.status(), nil
}

// Contents is a task's data. A field is nil if there is none; a closure has no payload, and its
// result is only in its [AsyncResult].
type Contents struct {
	Payload, Checkpoint, Result json.RawMessage
}

// Contents returns a task's data. It is apart from [Scheduler.Status], as OpContents is from
// OpStatus, so that a host can let people see one without the other.
func (s *Scheduler) Contents(ctx context.Context, id TaskID) (Contents, error) {
	if err := s.admitOn(ctx, OpContents, id, ""); err != nil {
		return Contents{}, err
	}
	r, err := s.read(ctx, id, WithPayload|WithCheckpoint|WithResult)
	if err != nil {
		return Contents{}, err
	}
	return Contents{slices.Clone(r.Payload), slices.Clone(r.Checkpoint), slices.Clone(r.Result)}, nil
}

// Cancel asks a task to stop, and does not wait for it. A queued task never starts. A running one
// has its context cancelled, in whichever process it runs, and ends as Canceled unless its handler
// succeeds all the same. A finished one is left as it is.
func (s *Scheduler) Cancel(ctx context.Context, id TaskID) error {
	_, err := s.request(ctx, OpCancel, id, &event{verb: cancel})
	return err
}

// Retry queues a Failed, Canceled or Expired task again, with all its attempts and its whole
// deadline. It keeps its checkpoint and its errors. Any other task gets [ErrNotRetryable].
func (s *Scheduler) Retry(ctx context.Context, id TaskID) error {
	if s.store.own != nil && s.life.Phase() > lifecycle.Running {
		return belfry.ErrStopped
	}
	_, err := s.request(ctx, OpRetry, id, &event{verb: revive})
	return err
}

// request is a change that a caller asks for.
func (s *Scheduler) request(ctx context.Context, op Op, id TaskID, e *event) (*Record, error) {
	if err := s.admitOn(ctx, op, id, e.owner); err != nil {
		return nil, err
	}
	return s.change(ctx, id, e)
}

// Filter selects tasks. A zero field matches all.
type Filter struct {
	State       State
	Kind, Queue string
	Before      TaskID // only those with a lower ID: the Next of the page before
	Limit       int    // 100 by default, and 1,000 at most
}

func (f *Filter) matches(r Count) bool {
	return r.State != 0 && (f.State == 0 || f.State == r.State) &&
		(f.Kind == "" || f.Kind == r.Kind) && (f.Queue == "" || f.Queue == r.Queue)
}

// Page is a part of a list of tasks.
type Page struct {
	Tasks []Status
	Next  TaskID // the Filter.Before for the next page; empty on the last
}

// List returns the tasks that match f, newest first: those in the store, and this process's
// closures. Its cost does not grow with the number of tasks in a database.
func (s *Scheduler) List(ctx context.Context, f Filter) (Page, error) {
	f.Before = f.Before.clean()
	switch {
	case f.Limit < 0 || f.Limit > batchSize:
		return Page{}, fmt.Errorf("workload: Filter.Limit is %d, outside 0 to %d", f.Limit, batchSize)
	case f.State > Expired:
		return Page{}, fmt.Errorf("workload: Filter.State is %v, which is no state", f.State)
	case f.Before != "" && !f.Before[:min(len(f.Before), storedIDLen)].stored():
		return Page{}, fmt.Errorf("workload: Filter.Before is %.64q, which is no task's ID", f.Before)
	}
	if err := s.admit(ctx, Request{Op: OpList, Kind: f.Kind, Queue: f.Queue}); err != nil {
		return Page{}, err
	}
	if ident.CheckName(cmp.Or(f.Kind, "any")) != nil || ident.CheckName(cmp.Or(f.Queue, "any")) != nil {
		return Page{}, nil // no task has such a name, and a database might choke on it
	}
	limit := cmp.Or(f.Limit, 100)
	f.Limit = limit + 1 // to learn whether more follow

	inStore := f
	inStore.Before = f.Before[:min(len(f.Before), storedIDLen)]
	records, err := call(ctx, s.store, s.store.List, inStore)
	if err != nil {
		return Page{}, err
	}
	s.mu.Lock()
	records = append(records, s.closures.list(f, s.clock.Now())...)
	s.unlock()
	slices.SortFunc(records, func(a, b Record) int { return cmp.Compare(b.ID, a.ID) })

	var page Page
	if len(records) > limit {
		records, page.Next = records[:limit], records[limit-1].ID
	}
	for i := range records {
		page.Tasks = append(page.Tasks, records[i].status())
	}
	return page, nil
}

// Count is how many tasks of one kind are in one queue and state.
type Count struct {
	Queue, Kind string
	State       State
	Tasks       int
}

func (r *Record) group() Count { return Count{Queue: r.Queue, Kind: r.Kind, State: r.State} }

// Counts returns the counts that are not zero, of the tasks in the store and of this process's
// closures, sorted by queue, kind and state. Its cost does not grow with the number of stored tasks.
func (s *Scheduler) Counts(ctx context.Context) ([]Count, error) {
	if err := s.admit(ctx, Request{Op: OpCounts}); err != nil {
		return nil, err
	}
	stored, err := s.store.count(ctx)
	if err != nil {
		return nil, err
	}
	groups := map[Count]int{}
	for _, c := range stored {
		groups[Count{Queue: c.Queue, Kind: c.Kind, State: c.State}] += c.Tasks
	}
	s.mu.Lock()
	s.closures.count(groups, s.clock.Now())
	s.unlock()
	counts := listCounts(groups)
	slices.SortFunc(counts, func(a, b Count) int {
		return cmp.Or(cmp.Compare(a.Queue, b.Queue), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.State, b.State))
	})
	return counts, nil
}

func listCounts(groups map[Count]int) []Count {
	counts := make([]Count, 0, len(groups))
	for c, n := range groups {
		c.Tasks = n
		counts = append(counts, c)
	}
	return counts
}
