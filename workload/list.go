package workload

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/belfry-go/belfry/internal/ident"
)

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
