// Package family follows up the marks that name a task. Depending on the state in which it finds the task,
// it wakes it, cancels its children, or deletes them.
//
// Children and signals only leave marks, and never write to the task that waits for them. So ten thousand
// children do not queue up on one row, and a parent is woken once.
package family

import (
	"context"
	"slices"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/mark"
	"github.com/belfry-go/belfry/workload/internal/rules"
	"github.com/belfry-go/belfry/workload/internal/taskid"
)

// Marks handles the marks of topic [mark.Task].
type Marks struct{ Client *client.Client }

// subject is a task that marks name.
type subject struct {
	id                 driver.TaskID
	record             client.Reading
	marks              []int64
	childMayHaveFailed bool
	hasEnded           bool // one of the marks is of its own end

	wakes  bool              // it is suspended, and what it waits for has come
	failed []driver.Children // calls whose other children are to be cancelled
}

// Handle is an upkeep.MarkHandler.
func (m Marks) Handle(ctx context.Context, marks []mark.Mark) (done int, err error) {
	subjects, err := m.read(ctx, marks)
	if err != nil {
		return 0, err
	}
	suspended := slices.DeleteFunc(slices.Clone(subjects), func(s *subject) bool { return s.record.Reason != driver.Suspended })
	if err := m.findSignals(ctx, suspended); err != nil {
		return 0, err
	}
	if err := m.findFinishedCalls(ctx, suspended); err != nil {
		return 0, err
	}

	var changes []driver.Change
	for _, s := range subjects {
		change, finished, err := m.decide(ctx, s)
		if err != nil {
			return 0, err
		}
		if finished {
			change.DoneMarks = s.marks
			changes = append(changes, change)
		}
	}
	applied, err := m.Client.ApplyAll(ctx, changes)
	for i, ok := range applied {
		if ok {
			done += len(changes[i].DoneMarks)
		}
	}
	return done, err
}

func (m Marks) read(ctx context.Context, marks []mark.Mark) ([]*subject, error) {
	var subjects []*subject
	var ids []driver.TaskID
	byID := map[driver.TaskID]*subject{}
	for _, mk := range marks {
		id := driver.TaskID(mk.Subject)
		s := byID[id]
		if s == nil {
			s = &subject{id: id}
			byID[id], subjects, ids = s, append(subjects, s), append(ids, id)
		}
		s.marks = append(s.marks, mk.ID)
		s.childMayHaveFailed = s.childMayHaveFailed || mk.ChildMayHaveFailed()
		s.hasEnded = s.hasEnded || mk.IsEnd()
	}
	records, err := m.Client.GetAll(ctx, ids, 0)
	for i, r := range records {
		subjects[i].record = r
	}
	return subjects, err
}

// decide returns the change that deals with a task's marks, or false if they must stay for another look.
// A task that is running or ready needs none: when it is next suspended, that leaves a mark of its own.
func (m Marks) decide(ctx context.Context, s *subject) (change driver.Change, finished bool, err error) {
	r := s.record
	switch {
	case r.Format > driver.Format:
		return change, false, nil
	case r.State == 0:
		// A signal may have been sent just as the task was deleted.
		change.Removes = []driver.LogKey{{Task: s.id}}
		finished, err = deleteChildren(ctx, m.Client, s.id)
		return change, finished, err
	case r.State.Terminal() && s.hasEnded:
		finished, err = tryCancel(ctx, m.Client, r.Record, nil)
		return change, finished, err
	}
	// This cannot be left to the parent, which would join its queue behind those very children.
	for i := range s.failed {
		if finished, err := tryCancel(ctx, m.Client, r.Record, &s.failed[i]); !finished || err != nil {
			return change, false, err
		}
	}
	if s.wakes {
		change, err = m.Client.Propose(r.Record, &rules.Command{Verb: rules.Wake}, r.Now)
		return change, err == nil, err
	}
	return change, true, nil
}

func suspensionOf(s *subject) driver.Suspension {
	if notes := s.record.Notes; notes != nil && notes.Suspension != nil {
		return *notes.Suspension
	}
	s.wakes = true // its notes are damaged, and only its handler knows what it waits for
	return driver.Suspension{}
}

// findSignals wakes the tasks for which a signal that they await has come.
func (m Marks) findSignals(ctx context.Context, suspended []*subject) error {
	var queries []driver.LogQuery
	var waiters []*subject
	for _, s := range suspended {
		for _, name := range suspensionOf(s).Signals {
			queries = append(queries, driver.LogQuery{Task: s.id, Log: rules.SignalLog(name), Count: true})
			waiters = append(waiters, s)
		}
	}
	if len(queries) == 0 {
		return nil
	}
	pages, err := m.Client.Logs(ctx, queries)
	for i, page := range pages {
		waiters[i].wakes = waiters[i].wakes || page.Count > 0
	}
	return err
}

// fewChildren is the size of a call up to which reading all its children is cheaper than a search among them.
const fewChildren = 16

// findFinishedCalls wakes the tasks for which all the children of a call have finished, and notes the calls whose
// other children a failure should cancel. One read settles most: of all the children of a small call, and of the
// last child of a large one, which mostly finishes last.
func (m Marks) findFinishedCalls(ctx context.Context, suspended []*subject) error {
	var ids []driver.TaskID
	for _, s := range suspended {
		for _, call := range suspensionOf(s).Calls {
			if call.Count <= fewChildren {
				ids = append(ids, IDs(call)...)
			} else {
				ids = append(ids, taskid.Offset(call.First, call.Count-1))
			}
		}
	}
	var children []client.Reading
	for part := range slices.Chunk(ids, client.BatchSize) {
		read, err := m.Client.GetAll(ctx, part, driver.BriefIfCompleted)
		if err != nil {
			return err
		}
		children = append(children, read...)
	}
	for _, s := range suspended {
		for _, call := range suspensionOf(s).Calls {
			if call.Count <= fewChildren {
				s.noteSmallCall(call, children[:call.Count])
				children = children[call.Count:]
				continue
			}
			if err := m.searchLargeCall(ctx, s, call, children[0]); err != nil {
				return err
			}
			children = children[1:]
		}
	}
	return nil
}

// IsUnfinished reports whether a child exists, and has yet to end.
func IsUnfinished(child client.Reading) bool { return child.State != 0 && !child.State.Terminal() }

func (s *subject) noteSmallCall(call driver.Children, children []client.Reading) {
	hasFailed := func(child client.Reading) bool { return child.State.Terminal() && child.State != driver.Completed }
	switch {
	case !slices.ContainsFunc(children, IsUnfinished):
		s.wakes = true
	case call.FailFast && s.childMayHaveFailed && slices.ContainsFunc(children, hasFailed):
		s.failed = append(s.failed, call)
	}
}

func (m Marks) searchLargeCall(ctx context.Context, parent *subject, call driver.Children, last client.Reading) error {
	anyIn := func(phases []driver.Phase) (bool, error) {
		filter := childrenOf(parent.id, &call)
		filter.Phases, filter.Limit = phases, 1
		found, err := m.Client.List(ctx, filter)
		return len(found) > 0, err
	}
	if call.FailFast && parent.childMayHaveFailed {
		failed, err := anyIn(rules.PhasesOf(driver.Failed, driver.Canceled, driver.Expired))
		if err != nil {
			return err
		}
		if failed {
			parent.failed = append(parent.failed, call)
		}
	}
	if IsUnfinished(last) {
		return nil
	}
	unfinished, err := anyIn(rules.PhasesOf(driver.Queued, driver.Running))
	parent.wakes = parent.wakes || !unfinished
	return err
}
