package workload

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/closures"
	"github.com/belfry-go/belfry/workload/internal/rules"
	"github.com/belfry-go/belfry/workload/internal/taskid"
)

// search is a filter that has been checked and admitted.
type search struct {
	driver.Filter          // its Phases may select more than reasons does
	reasons       []Reason // as they are shown; empty for any
	matchesNone   bool

	client   *client.Client
	closures *closures.Table
	views    *views

	// allowed has the tasks that are shown as Ready though the rest of their group is shown as Held, and
	// that match but for their reason. It is set only if the search tells those two apart.
	allowed []*driver.Record
}

// maxClockStep is how much later than a task's CreatedAt the time in its ID may be: IDs keep rising when a
// submitter's estimate of the store's clock steps back.
const maxClockStep = time.Hour

// newSearch ignores f's Before and Limit.
func newSearch(ctx context.Context, s *Scheduler, op Op, f Filter) (*search, error) {
	if err := f.check(); err != nil {
		return nil, invalid(err)
	}
	if err := s.admission.ask(ctx, Request{Op: op, Kind: f.Kind, Queue: f.Queue, Partition: f.Partition, Metadata: f.Metadata}); err != nil {
		return nil, err
	}
	q := &search{reasons: f.Reasons, client: s.client, closures: s.closures, views: newViews(s.client), Filter: driver.Filter{
		Kind: f.Kind, Queue: f.Queue, Key: f.Key, Partition: f.Partition, Metadata: maps.Clone(f.Metadata),
		Parent: taskid.Clean(f.Parent), Since: f.Since, Until: f.Until,
	}}
	if !f.Since.IsZero() {
		q.After = taskid.Below(f.Since)
	}
	if !f.Until.IsZero() {
		q.Before = taskid.Below(f.Until.Add(maxClockStep))
	}
	q.Phases = slices.DeleteFunc(rules.PhasesOf(f.states()...), func(p driver.Phase) bool { return !q.mayShow(p.Reason) })
	q.matchesNone = len(q.Phases) == 0 || !q.couldBeStored()
	if f.State == 0 && len(f.States) == 0 && len(f.Reasons) == 0 {
		q.Phases = nil
	}
	return q, q.narrowPhases(ctx)
}

// couldBeStored reports whether any task could have the filter's text. A database might choke on other text.
func (q *search) couldBeStored() bool {
	for key, value := range q.Metadata {
		if !utf8.ValidString(key) || !utf8.ValidString(value) {
			return false
		}
	}
	names := cmp.Or(checkNameIfSet("", q.Kind), checkNameIfSet("", q.Queue), checkNameIfSet("", q.Partition))
	return names == nil && len(q.Key) <= maxKey && (q.Parent == "" || taskid.IsStored(q.Parent))
}

// mayShow reports whether a task with a stored reason may be shown with one of the search's reasons.
func (q *search) mayShow(stored Reason) bool {
	if stored == Ready || stored == Held {
		return q.wants(Ready) || q.wants(Held)
	}
	return q.wants(stored)
}

func (q *search) wants(shown Reason) bool {
	return len(q.reasons) == 0 || slices.Contains(q.reasons, shown)
}

// splitsDue reports whether the search tells ready tasks from held ones, which depends on their queues.
func (q *search) splitsDue() bool { return q.wants(Ready) != q.wants(Held) }

// narrowPhases leaves out a stored reason that no queue now shows as a wanted one, so that the search
// does not page through a million such tasks.
func (q *search) narrowPhases(ctx context.Context) error {
	if q.matchesNone || !q.splitsDue() {
		return nil
	}
	groups, err := q.dueGroups(ctx)
	for _, view := range q.views.byQueue {
		q.allowed = append(q.allowed, slices.DeleteFunc(view.Allowed(), func(r *driver.Record) bool { return !q.Matches(r) })...)
	}
	q.Phases = slices.DeleteFunc(q.Phases, func(p driver.Phase) bool {
		if p.Reason == Ready && q.wants(Ready) { // as closures are, at least
			return false
		}
		return (p.Reason == Ready || p.Reason == Held) && !slices.ContainsFunc(groups, func(c driver.Count) bool { return c.Phase == p })
	})
	q.matchesNone = len(q.Phases) == 0
	return err
}

// dueGroups returns the groups of ready and held tasks that are shown with a wanted reason.
func (q *search) dueGroups(ctx context.Context) ([]driver.Count, error) {
	counts, err := q.client.Counts(ctx, q.Queue)
	if err == nil {
		err = q.views.loadCounted(ctx, counts)
	}
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(counts, func(c driver.Count) bool {
		if c.Reason != Ready && c.Reason != Held || !q.MatchesGroup(c.Group) {
			return true
		}
		return !q.wants(q.views.byQueue[c.Queue].Reason(c.Reason))
	}), nil
}

// matches reports whether the search selects a task. A queue that has had no due task so far counts as
// one without limits.
func (q *search) matches(r *driver.Record) bool {
	return q.Matches(r) && q.wants(waitOf(r, q.views.byQueue[r.Queue]).Reason)
}

var heldPhase = driver.Phase{State: Queued, Reason: Held}

// missesAllowed reports whether the search wants the allowed tasks, and its phases leave them out.
func (q *search) missesAllowed() bool {
	return len(q.allowed) > 0 && q.wants(Ready) && !slices.Contains(q.Phases, heldPhase)
}

// listStored returns at least q.Limit of the newest stored tasks that match, if there are so many.
func (q *search) listStored(ctx context.Context) (found []driver.Record, err error) {
	filter := q.Filter
	filter.Before = taskid.StoredPart(filter.Before)
	for len(found) < q.Limit {
		page, err := q.client.List(ctx, filter)
		if err != nil {
			return nil, err
		}
		if !q.splitsDue() {
			return page, nil
		}
		for i := range page {
			if q.matches(&page[i]) {
				found = append(found, page[i])
			}
		}
		if len(page) < filter.Limit {
			break
		}
		filter.Before, filter.Limit = page[len(page)-1].ID, client.BatchSize
	}
	for _, r := range q.allowed {
		isOnPage := q.Before == "" || r.ID < q.Before
		if q.missesAllowed() && isOnPage && !slices.ContainsFunc(found, func(other driver.Record) bool { return other.ID == r.ID }) {
			found = append(found, *r)
		}
	}
	return found, nil
}

func (q *search) listClosures() []driver.Record {
	return slices.DeleteFunc(q.closures.List(q.Filter), func(r driver.Record) bool { return !q.matches(&r) })
}

// storedFilters returns filters that together select exactly the search's stored tasks, but for those that
// it has already counted. That number is negative if the filters select too many.
func (q *search) storedFilters(ctx context.Context) (filters []driver.Filter, counted int, err error) {
	if !q.splitsDue() {
		return []driver.Filter{q.Filter}, 0, nil
	}
	counted = len(q.allowed)
	if q.wants(Held) {
		counted = -counted
	}
	groups, err := q.dueGroups(ctx)
	for _, g := range groups {
		if q.SelectsGroups() {
			counted += g.Tasks
			continue
		}
		filter := q.Filter
		filter.Phases, filter.Kind, filter.Queue = []driver.Phase{g.Phase}, g.Kind, g.Queue
		filters = append(filters, filter)
	}
	rest := q.Filter
	rest.Phases = slices.DeleteFunc(slices.Clone(q.Phases), func(p driver.Phase) bool { return p.Reason == Ready || p.Reason == Held })
	if len(rest.Phases) > 0 {
		filters = append(filters, rest)
	}
	return filters, counted, err
}
