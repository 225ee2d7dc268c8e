package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/taskid"
)

// Filter selects tasks. A zero field matches all.
type Filter struct {
	State   State
	States  []State  // any of these, or State
	Reasons []Reason // only queued tasks that wait for one of these

	Kind, Queue    string
	Key, Partition string
	Metadata       map[string]string // all of these
	Parent         TaskID
	Since, Until   time.Time // of submission; Until is not included

	Before TaskID // only those with a lower ID: the Next of the page before
	Limit  int    // 100 by default, and 1,000 at most
}

// states returns the states that f selects.
func (f *Filter) states() []State {
	states := slices.Clone(f.States)
	if f.State != 0 {
		states = append(states, f.State)
	}
	if len(states) == 0 {
		states = []State{Queued, Running, Completed, Failed, Canceled, Expired}
	}
	if len(f.Reasons) > 0 {
		states = slices.DeleteFunc(states, func(s State) bool { return s != Queued })
	}
	slices.Sort(states)
	return slices.Compact(states)
}

func (f *Filter) check() error {
	for _, state := range f.states() {
		if state < Queued || state > Expired {
			return fmt.Errorf("workload: Filter.State or States has %d, which is no state", state)
		}
	}
	for _, reason := range f.Reasons {
		if reason < Ready || reason > Suspended {
			return fmt.Errorf("workload: Filter.Reasons has %d, which is no reason", reason)
		}
	}
	if f.Parent != "" && !taskid.IsStored(taskid.StoredPart(taskid.Clean(f.Parent))) {
		return fmt.Errorf("workload: Filter.Parent is %.64q, which is no task's ID", f.Parent)
	}
	if !f.Until.IsZero() && f.Until.Before(f.Since) {
		return errors.New("workload: Filter.Until is before Since")
	}
	return cmp.Or(checkTime("Filter.Since", f.Since), checkTime("Filter.Until", f.Until))
}

// Page is a part of a list of tasks.
type Page struct {
	Tasks []Status
	Next  TaskID // the Filter.Before for the next page; empty on the last
}

// List returns the tasks that match f, newest first: those in the store, and this process's
// closures. Its cost does not grow with the number of tasks in a database.
func (s *Scheduler) List(ctx context.Context, f Filter) (Page, error) {
	before := taskid.Clean(f.Before)
	switch {
	case f.Limit < 0 || f.Limit > client.BatchSize:
		return Page{}, fmt.Errorf("workload: Filter.Limit is %d, outside 0 to %d", f.Limit, client.BatchSize)
	case before != "" && !taskid.IsStored(taskid.StoredPart(before)):
		return Page{}, fmt.Errorf("workload: Filter.Before is %.64q, which is no task's ID", f.Before)
	}
	q, err := newSearch(ctx, s, OpList, f)
	if err != nil || q.matchesNone {
		return Page{}, err
	}
	if before != "" && (q.Before == "" || before < q.Before) {
		q.Before = before
	}
	limit := cmp.Or(f.Limit, 100)
	q.Limit = limit + 1 // to learn whether more follow

	records, err := q.listStored(ctx)
	if err != nil {
		return Page{}, err
	}
	records = append(records, q.listClosures()...)
	slices.SortFunc(records, func(a, b driver.Record) int { return cmp.Compare(b.ID, a.ID) })

	var page Page
	if len(records) > limit {
		records, page.Next = records[:limit], records[limit-1].ID
	}
	page.Tasks, err = q.views.statuses(ctx, records)
	if err != nil {
		return Page{}, err
	}
	return page, nil
}

// Count returns how many tasks match f, whatever its Limit and Before. Unless f has only states, reasons,
// a kind and a queue, its cost grows with their number.
func (s *Scheduler) Count(ctx context.Context, f Filter) (int, error) {
	q, err := newSearch(ctx, s, OpList, f)
	if err != nil || q.matchesNone {
		return 0, err
	}
	filters, total, err := q.storedFilters(ctx)
	for i := 0; i < len(filters) && err == nil; i++ {
		var n int
		n, err = s.client.Count(ctx, filters[i])
		total += n
	}
	if err != nil {
		return 0, err
	}
	return max(total, 0) + len(q.listClosures()), nil
}

// Count is how many tasks of one kind are in one queue and state.
type Count struct {
	Queue, Kind string
	State       State
	Tasks       int
}

// Counts returns the counts that are not zero, of the tasks in the store and of this process's
// closures, sorted by queue, kind and state. Its cost does not grow with the number of stored tasks.
func (s *Scheduler) Counts(ctx context.Context) ([]Count, error) {
	if err := s.admission.ask(ctx, Request{Op: OpCounts}); err != nil {
		return nil, err
	}
	stored, err := s.client.Counts(ctx, "")
	if err != nil {
		return nil, err
	}
	groups := s.closures.Counts()
	for _, c := range stored {
		groups[c.Group] += c.Tasks
	}
	byState := map[Count]int{}
	for g, n := range groups {
		byState[Count{Queue: g.Queue, Kind: g.Kind, State: g.State}] += n
	}
	counts := make([]Count, 0, len(byState))
	for c, n := range byState {
		c.Tasks = n
		counts = append(counts, c)
	}
	slices.SortFunc(counts, func(a, b Count) int {
		return cmp.Or(cmp.Compare(a.Queue, b.Queue), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.State, b.State))
	})
	return counts, nil
}
