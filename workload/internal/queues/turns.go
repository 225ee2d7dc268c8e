package queues

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/rules"
	"github.com/belfry-go/belfry/workload/internal/upkeep"
)

// Turns is the chore that lets partitions take turns with the tasks that have none. A partition's next task
// joins the back of its queue, where it would wait for a whole backlog of those. So whenever a claim has
// brought only such tasks, the ready tasks of about as many partitions move up to where that claim was.
//
// It is a hint, and nothing is lost if it fails. It is safe for concurrent use.
type Turns struct {
	client *client.Client

	mu         sync.Mutex
	lines      map[string]*line // by queue
	due        map[string]turn  // by queue
	remembered int              // lines, and partitions in them
	searchedAt time.Time
	toSearch   []string // queues, the longest waiting first, so that the busiest does not get every search
}

// line is those of a queue's partitions that may have ready tasks, as the names of their entries.
type line struct {
	names       []string // the longest waiting first
	has         map[string]bool
	searchAfter string // the entry at which the last search ended
	wantsSearch bool   // the queue is in toSearch
}

// turn lets so many partitions move up to a place among a queue's ready tasks.
type turn struct {
	partitions int
	priority   int
	rank       int64
}

const (
	// leastTurn keeps a turn worth its calls to the store.
	leastTurn = 4

	// Only a search finds the tasks that another process has made ready. Searches are so rare that a queue
	// without partitions does not feel them.
	searchInterval = 250 * time.Millisecond

	partitionsPerRead = 100
	maxRemembered     = 10_000
)

func (t *Turns) lineLocked(queue string) *line {
	if t.lines == nil || t.remembered > maxRemembered {
		t.lines, t.toSearch, t.remembered = map[string]*line{}, nil, 0
	}
	if t.lines[queue] == nil {
		t.lines[queue] = &line{has: map[string]bool{}}
		t.remembered++
	}
	return t.lines[queue]
}

// join puts a partition that may have ready tasks in its queue's line.
func (t *Turns) join(queue, name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	l := t.lineLocked(queue)
	if !l.has[name] {
		l.names, l.has[name] = append(l.names, name), true
		t.remembered++
	}
}

// first returns up to n partitions from the front of a queue's line.
func (t *Turns) first(queue string, n int) []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	names := t.lineLocked(queue).names
	return slices.Clone(names[:min(n, len(names))])
}

// leave takes n partitions off the front of a queue's line.
func (t *Turns) leave(queue string, n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	l := t.lineLocked(queue)
	n = min(n, len(l.names)) // the lines may have been forgotten meanwhile
	for _, name := range l.names[:n] {
		delete(l.has, name)
	}
	l.names = l.names[n:]
	t.remembered -= n
}

// Pass gives a queue's partitions the turn, after a claim that took all that it might and none of theirs.
// It reports whether the chore now has work.
func (t *Turns) Pass(claimed int, last *driver.Record) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	l := t.lineLocked(last.Queue)
	if !l.wantsSearch && len(l.names) < partitionsPerRead {
		t.toSearch, l.wantsSearch = append(t.toSearch, last.Queue), true
	}
	if len(l.names) == 0 && !t.maySearchLocked() {
		return false
	}
	if t.due == nil {
		t.due = map[string]turn{}
	}
	t.due[last.Queue] = turn{partitions: max(claimed, leastTurn), priority: last.Priority, rank: last.Rank}
	return true
}

func (t *Turns) maySearchLocked() bool {
	return t.client.Now().Sub(t.searchedAt).Abs() >= searchInterval
}

// NeededAt implements [upkeep.Chore]. Any notice will do, and a claim sends one after it has passed the turn.
func (t *Turns) NeededAt(*driver.Notice) time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.due) == 0 {
		return time.Time{}
	}
	return upkeep.AtOnce
}

// Do implements [upkeep.Chore].
func (t *Turns) Do(ctx context.Context) (time.Time, error) {
	t.mu.Lock()
	due := t.due
	t.due = nil
	t.mu.Unlock()
	if err := t.searchIfTime(ctx); err != nil {
		return time.Time{}, err
	}
	for queue, turn := range due {
		if err := t.give(ctx, queue, turn); err != nil {
			return time.Time{}, err
		}
	}
	return time.Time{}, nil
}

// searchIfTime adds the next page of partitions to the line of the queue that has waited longest for that.
func (t *Turns) searchIfTime(ctx context.Context) error {
	t.mu.Lock()
	if len(t.toSearch) == 0 || !t.maySearchLocked() {
		t.mu.Unlock()
		return nil
	}
	queue := t.toSearch[0]
	t.toSearch, t.searchedAt = t.toSearch[1:], t.client.Now()
	l := t.lineLocked(queue) // nobody else uses its searchAfter
	l.wantsSearch = false
	t.mu.Unlock()

	filter := partitionsOf(queue, partitionsPerRead)
	filter.After, l.searchAfter = l.searchAfter, ""
	entries, err := t.client.ListEntries(ctx, filter)
	for _, entry := range entries {
		t.join(queue, entry.Name)
	}
	if len(entries) == filter.Limit {
		l.searchAfter = entries[len(entries)-1].Name
	}
	return err
}

// give goes down a queue's line until the turn is used up. Partitions that have nothing to move use none
// of it, and since they come in runs, each read is larger than the last.
func (t *Turns) give(ctx context.Context, queue string, to turn) error {
	for size := to.partitions; to.partitions > 0; size = min(2*size, partitionsPerRead) {
		var queries []driver.PartitionQuery
		for _, name := range t.first(queue, min(size, partitionsPerRead)) {
			queries = append(queries, queryOf(name, 1))
		}
		if len(queries) == 0 {
			return nil
		}
		fronts, now, err := t.client.Partitions(ctx, queries)
		if err != nil {
			return err
		}
		var changes []driver.Change
		served := 0
		for ; served < len(fronts) && to.partitions > 0; served++ {
			if moves := t.moveUp(&fronts[served], to, now); len(moves) > 0 {
				changes = append(changes, moves...)
				to.partitions--
			}
		}
		t.leave(queue, served)
		// A task whose change is refused has most likely been claimed.
		if _, err := t.client.ApplyAll(ctx, changes); err != nil {
			return err
		}
	}
	return nil
}

// moveUp returns the changes that move a partition's ready tasks to the turn's place.
func (t *Turns) moveUp(front *driver.Partition, to turn, now time.Time) (changes []driver.Change) {
	for i := range front.Active {
		task := &front.Active[i]
		change, refusal := t.client.Propose(task, &rules.Command{Verb: rules.MoveUp, Rank: to.rank}, now)
		if refusal == nil && task.Priority == to.priority {
			changes = append(changes, change)
		}
	}
	return changes
}
