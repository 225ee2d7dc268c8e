package dashboard

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"sort"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belfry-go/belfry/internal/safe"
	"github.com/belfry-go/belfry/workload"
)

const (
	// partSize is how many schedules an index reads in one call.
	partSize = 500

	// largeIndex is the size from which an index is read in the background. A smaller one is read anew for each page.
	largeIndex = 2000

	// firstWait is for how long the first page waits for a large index, which is enough for several thousand.
	firstWait = 80 * time.Millisecond

	// readingOutlasts is how long the background reading goes on after the last page.
	readingOutlasts = time.Minute
)

// storedIndex has a short entry for each stored schedule, or for each of one group. A store finds schedules only
// by the start of a name or by group, so this is what lets a page count them, put problems first and search
// for words. While someone looks, it reads them all from the store, over and over.
type storedIndex struct {
	tasks *workload.Scheduler
	group string

	mu      sync.Mutex
	entries []indexEntry // by name

	viewer   context.Context // of the latest page, with which Admit is asked about the reading
	lookedAt time.Time
	reading  bool          // a part is being read, or is planned
	caughtUp chan struct{} // closed once there is nothing more for a page to wait for
	err      error         // of the last part

	after      string    // the name that the pass has reached
	passBegan  time.Time // of the pass in progress
	asOf       time.Time // when the last whole pass began; zero until one has ended
	failuresAt time.Time // when the newest failures were last looked at
}

func (x *storedIndex) isLarge() bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.isLargeLocked()
}

func (x *storedIndex) isLargeLocked() bool { return len(x.entries) >= largeIndex }

// pagesWaitLocked reports whether a page waits for the reading to end.
func (x *storedIndex) pagesWaitLocked() bool {
	return !x.isLargeLocked() || x.asOf.IsZero() && time.Since(x.passBegan) < firstWait
}

// watch keeps the reading going. It waits until a small index is up to date, or has turned out to be large.
func (x *storedIndex) watch(ctx context.Context) error {
	x.mu.Lock()
	x.viewer, x.lookedAt = context.WithoutCancel(ctx), time.Now()
	waits := x.pagesWaitLocked()
	if !x.reading {
		x.reading, x.caughtUp = true, make(chan struct{})
		if !x.isLargeLocked() {
			x.after = ""
		}
		go x.readNextPart()
	}
	caughtUp := x.caughtUp
	x.mu.Unlock()
	if !waits {
		return nil
	}

	select {
	case <-caughtUp:
	case <-ctx.Done():
		return ctx.Err()
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.err
}

// readNextPart plans the part after it with a timer, so that no goroutine waits between parts.
func (x *storedIndex) readNextPart() {
	began := time.Now()
	x.mu.Lock()
	viewer, after := x.viewer, x.after
	failuresDue := x.isLargeLocked() && began.Sub(x.failuresAt) >= 5*time.Second
	if failuresDue {
		x.failuresAt = began
	}
	if after == "" {
		x.passBegan = began
	}
	x.mu.Unlock()

	ctx, cancel := context.WithTimeout(viewer, requestTimeout)
	defer cancel()
	if failuresDue {
		x.readFailing(ctx)
	}
	part, err := x.refresh(ctx, workload.ScheduleFilter{After: after, Limit: partSize})

	x.mu.Lock()
	defer x.mu.Unlock()
	x.err = err
	if err == nil {
		x.after = part.Next
		if part.Next == "" {
			x.asOf = x.passBegan
		}
	}
	x.reading = err == nil && (part.Next != "" || x.isLargeLocked()) && time.Since(x.lookedAt) < readingOutlasts
	pagesWait := x.reading && x.pagesWaitLocked()
	if !pagesWait {
		select {
		case <-x.caughtUp:
		default:
			close(x.caughtUp)
		}
	}
	if pagesWait {
		go x.readNextPart()
	} else if x.reading {
		time.AfterFunc(x.restLocked(time.Since(began)), x.readNextPart)
	}
}

// restLocked returns how long to wait after a part, so that the first pass keeps the store busy for half of the
// time, and later ones for a tenth.
func (x *storedIndex) restLocked(took time.Duration) time.Duration {
	if x.asOf.IsZero() {
		return took
	}
	return max(9*took, 100*time.Millisecond)
}

// readFailing reads the schedules of the newest failed tasks out of turn, since a pass can take minutes. If that
// fails or is refused, the pass still comes to them.
func (x *storedIndex) readFailing(ctx context.Context) {
	const mostTasks, mostSchedules = 200, 50
	failed, _ := survive(ctx, x.tasks.List, workload.Filter{States: []workload.State{workload.Failed, workload.Expired}, Limit: mostTasks})
	var names []string
	for i := range failed.Tasks {
		name := failed.Tasks[i].Schedule
		e, known := x.find(name)
		if name != "" && (!known || e.rank == rankFine) && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	_, _ = x.readEach(ctx, names[:min(len(names), mostSchedules)], nil)
}

// survive turns a panic in a listing into an error. The user's Admit is called there, on a goroutine that
// net/http does not guard, and perhaps after the viewer's request has ended.
func survive[Filter, Page any](ctx context.Context, list func(context.Context, Filter) (Page, error), f Filter) (page Page, err error) {
	err = safe.Call(func() (err error) {
		page, err = list(ctx, f)
		return err
	})
	return page, err
}

// refresh lists a range of the index's schedules, and puts them in the place of what it had for that range.
func (x *storedIndex) refresh(ctx context.Context, f workload.ScheduleFilter) (workload.SchedulePage, error) {
	f.Group = x.group
	page, err := survive(ctx, x.tasks.Schedules().List, f)
	if errors.Is(err, fs.ErrInvalid) { // no schedule can have such a name
		return page, nil
	}
	if err != nil {
		return page, err
	}
	fresh := make([]indexEntry, len(page.Schedules))
	for i := range fresh {
		fresh[i] = newIndexEntry(&page.Schedules[i])
	}

	x.mu.Lock()
	defer x.mu.Unlock()
	from := sort.Search(len(x.entries), func(i int) bool {
		name := x.entries[i].name()
		return name > f.After && name >= f.Prefix
	})
	length := sort.Search(len(x.entries)-from, func(i int) bool {
		name := x.entries[from+i].name()
		return !strings.HasPrefix(name, f.Prefix) || page.Next != "" && name > page.Next
	})
	x.entries = slices.Replace(x.entries, from, from+length, fresh...)
	return page, nil
}

// readPage reads the schedules that will fill a page of the list of all, apart from those that need attention.
func (x *storedIndex) readPage(ctx context.Context, page *paging) ([]workload.StoredSchedule, error) {
	const spare = 20 // for those that turn out to belong further up
	filter := workload.ScheduleFilter{Limit: page.size + spare}
	if page.after != nil && page.after.rank == rankFine {
		filter.After = page.after.name
	}
	found, err := x.refresh(ctx, filter)
	return found.Schedules, err
}

// lookUp reads the first schedules whose names begin with some text, and those of the group with that name.
func (x *storedIndex) lookUp(ctx context.Context, text string) ([]workload.StoredSchedule, error) {
	const most = 50
	byName, err := x.refresh(ctx, workload.ScheduleFilter{Prefix: text, Limit: most})
	if err != nil || x.group != "" || !x.isLarge() {
		return byName.Schedules, err
	}
	byGroup, _ := x.tasks.Schedules().List(ctx, workload.ScheduleFilter{Group: text, Limit: most}) // the text need be no group's name
	var unknown []string
	for i := range byGroup.Schedules {
		if _, known := x.find(byGroup.Schedules[i].Name); !known {
			unknown = append(unknown, byGroup.Schedules[i].Name)
		}
	}
	_, err = x.readEach(ctx, unknown, nil)
	return append(byName.Schedules, byGroup.Schedules...), err
}

// readEach returns those of the named schedules that exist, in the same order. It takes what it can from some
// that have just been read.
func (x *storedIndex) readEach(ctx context.Context, names []string, justRead []workload.StoredSchedule) ([]workload.StoredSchedule, error) {
	found := make([]workload.StoredSchedule, len(names))
	var reads errgroup.Group
	reads.SetLimit(4)
	for i, name := range names {
		if j := slices.IndexFunc(justRead, func(s workload.StoredSchedule) bool { return s.Name == name }); j >= 0 {
			found[i] = justRead[j]
			continue
		}
		reads.Go(func() error { // not with Get, which Admit may refuse to someone who may list
			page, err := x.refresh(ctx, workload.ScheduleFilter{Prefix: name, Limit: 1})
			if len(page.Schedules) > 0 && page.Schedules[0].Name == name {
				found[i] = page.Schedules[0]
			}
			return err
		})
	}
	err := reads.Wait()
	return slices.DeleteFunc(found, func(s workload.StoredSchedule) bool { return s.Name == "" }), err
}

// each visits the entries that match a search. visit must not call the index, nor keep the pointer.
func (x *storedIndex) each(search nameSearch, visit func(*indexEntry)) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for i := range x.entries {
		if e := &x.entries[i]; search.matchesFolded(e.foldedName, e.foldedGroup) {
			visit(e)
		}
	}
}

func (x *storedIndex) find(name string) (indexEntry, bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	i, found := slices.BinarySearchFunc(x.entries, name, func(e indexEntry, name string) int { return strings.Compare(e.name(), name) })
	if !found {
		return indexEntry{}, false
	}
	return x.entries[i], true
}

// indexState tells a viewer how far an index can be trusted.
type indexState struct {
	Schedules int    `json:"schedules"`     // that it has
	Complete  bool   `json:"complete"`      // it has read them all
	AsOf      moment `json:"asOf,omitzero"` // when the oldest of its entries may have been read
}

// state returns nil for a small index that has been read whole. It adds a warning if the reading has failed.
func (x *storedIndex) state(r *request) *indexState {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.err != nil && !isRefusal(x.err) { // which would have been another viewer's
		r.warn("The counts and the order of stored schedules are out of date", x.err)
	}
	if !x.isLargeLocked() && !x.asOf.IsZero() {
		return nil
	}
	return &indexState{Schedules: len(x.entries), Complete: !x.asOf.IsZero(), AsOf: r.at(x.asOf)}
}
