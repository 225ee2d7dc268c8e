package queues

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/belfry-go/belfry/internal/ident"
	"github.com/belfry-go/belfry/internal/laterfields"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// request is a reason to plan one partition.
type request struct {
	name             string // of its entry
	queue, partition string

	change    driver.Change // to be made with the plan, which sees its writes as made
	mustWrite bool          // the entry gets a new version even if the plan changes nothing
	mayBeDone bool          // by another process, so it is worth a write only if a task changes
	isRefill  bool
	want      int
	prefer    *driver.Record
	heldUntil time.Time
	withdrawn []time.Time // when ready tasks stopped being so without a start

	applied bool
}

func (r *request) holdUntil(t time.Time) {
	if t.After(r.heldUntil) {
		r.heldUntil = t
	}
}

// isCompletion reports whether the request is for nothing but the completion of one task.
func (r *request) isCompletion() bool {
	writes := r.change.Writes
	return len(writes) == 1 && writes[0].State == driver.Completed && r.heldUntil.IsZero()
}

// requests has at most one request for each partition, in the order in which they were first asked for.
type requests struct {
	list   []*request
	byName map[string]*request
}

func (all *requests) get(name string) *request {
	if r := all.byName[name]; r != nil {
		return r
	}
	r := &request{name: name, want: 1}
	r.queue, r.partition, _ = strings.Cut(name, driver.PartitionSeparator)
	if all.byName == nil {
		all.byName = map[string]*request{}
	}
	all.list, all.byName[name] = append(all.list, r), r
	return r
}

// rebalance makes one try at each request, and marks those that it applied.
func (b *Balancer) rebalance(ctx context.Context, all requests) error {
	return b.rebalanceWithin(ctx, ctx, all)
}

// rebalanceUnlessBusy is rebalance, but applies nothing if another batch is slow to plan one of the partitions.
func (b *Balancer) rebalanceUnlessBusy(ctx context.Context, all requests) error {
	waiting, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	return b.rebalanceWithin(ctx, waiting, all)
}

// rebalanceWithin leaves the requests unapplied if waiting ends before it may plan them.
func (b *Balancer) rebalanceWithin(ctx, waiting context.Context, all requests) error {
	b.takeRefills(&all)
	defer b.keepRefills(all)
	end, mayPlan := b.planning.begin(waiting, all.list)
	defer end()
	switch {
	case ctx.Err() != nil:
		return rules.ContextError(ctx)
	case !mayPlan || len(all.list) == 0:
		return nil
	}

	outOfDate, err := b.planAndApply(ctx, all.list)
	if err == nil && len(outOfDate) > 0 {
		_, err = b.planAndApply(ctx, outOfDate)
	}
	return err
}

// frontReading is what a plan is made from.
type frontReading struct {
	front      *driver.Partition // with its waiting tasks by position
	depth      int               // how many waiting tasks were asked for
	remembered bool
}

// planAndApply returns the requests that were planned from memory, and refused.
func (b *Balancer) planAndApply(ctx context.Context, list []*request) (outOfDate []*request, err error) {
	settings, err := b.settingsOf(ctx, list)
	if err != nil {
		return nil, err
	}
	readings, now, err := b.readFronts(ctx, list, settings)
	if err != nil {
		return nil, err
	}
	changes := make([]driver.Change, len(list))
	var offers []Offer
	for i, r := range list {
		front := *readings[i].front
		if settings[r.queue].Limits.Ordered { // the others were only read ahead
			front.Waiting = front.Waiting[:min(len(front.Waiting), 1)]
		}
		changes[i] = b.plan(r, &front, settings[r.queue], now)
		if offer, ok := offerOf(r, &changes[i], settings[r.queue]); ok {
			offer.Change = i
			offers = append(offers, offer)
		}
	}
	if len(list) == 1 && list[0].mayBeDone && len(changes[0].Writes) == 0 {
		return nil, nil
	}
	applied, err := b.Leaser.ApplyAndLease(ctx, changes, offers)
	for i, ok := range applied {
		r := list[i]
		r.applied = ok
		if ok && len(changes[i].Writes) > len(r.change.Writes) {
			b.Turns.join(r.queue, r.name)
		}
		switch {
		case ok && settings[r.queue].Limits.Ordered:
			b.ahead.keep(r, readings[i].front, readings[i].depth, &changes[i])
		case !ok && readings[i].remembered:
			outOfDate = append(outOfDate, r)
		case !ok:
			b.forgetSettings(r.queue) // they may be what has changed
		}
	}
	return outOfDate, err
}

// readFronts returns the front of each request's partition, and the store's time. It reads those that it does
// not remember.
func (b *Balancer) readFronts(ctx context.Context, list []*request, settings map[string]Settings) ([]frontReading, time.Time, error) {
	readings := make([]frontReading, len(list))
	var queries []driver.PartitionQuery
	var unread []*frontReading
	for i, r := range list {
		limits, s := settings[r.queue].Limits, &readings[i]
		r.want = min(r.want, limits.mostStartsAtOnce())
		s.front, s.depth = b.ahead.take(r, limits)
		s.remembered = s.front != nil
		if !s.remembered {
			queries, unread = append(queries, r.query(limits, s.depth)), append(unread, s)
		}
	}
	if len(queries) == 0 {
		return readings, b.client.Now(), nil
	}
	fronts, now, err := b.client.Partitions(ctx, queries)
	for i := range fronts {
		unread[i].front = &fronts[i]
		slices.SortFunc(fronts[i].Waiting, func(a, b driver.Record) int { return cmp.Compare(a.Position, b.Position) })
	}
	return readings, now, err
}

// rebalanceUntilDone tries the requests again until each has been applied.
func (b *Balancer) rebalanceUntilDone(ctx context.Context, all requests) error {
	return client.UntilDone(ctx, func() (bool, error) {
		err := b.rebalance(ctx, all)
		var left requests
		for _, r := range all.list {
			if !r.applied {
				*left.get(r.name) = *r
			}
		}
		all = left
		return len(all.list) == 0, err
	})
}

func (r *request) query(limits Limits, depth int) driver.PartitionQuery {
	q := driver.PartitionQuery{Queue: r.queue, Partition: r.partition, Ordered: limits.Ordered, Limit: r.want}
	if limits.Ordered {
		q.Limit = depth
	} else if limits.PartitionConcurrency > 0 {
		q.Limit = min(q.Limit, limits.PartitionConcurrency)
	}
	return q
}

// plan returns the change that does what a request asks and holds its partition to the limits. Even one
// that writes nothing checks the queue's settings, since newer ones may allow more.
func (b *Balancer) plan(r *request, front *driver.Partition, settings Settings, now time.Time) driver.Change {
	input := rules.Partition{Limits: settings.Limits.forPartitions(), Tasks: r.tasksOf(front), Want: r.want, Withdrawn: r.withdrawn}
	var later laterfields.Members
	if len(front.Entry.Data) > 0 { // most partitions have nothing to remember
		later, _ = laterfields.Decode(front.Entry.Data, &input.State) // damage is forgotten
	}
	if r.heldUntil.After(input.State.HeldUntil) {
		input.State.HeldUntil = r.heldUntil
	}
	if r.prefer != nil {
		input.Prefer = r.prefer.ID
	}
	plan := rules.PlanPartition(input, now)

	change := r.change
	change.Writes, change.Marks = slices.Clone(change.Writes), slices.Clip(change.Marks)
	for _, task := range plan.MakeReady {
		b.addWrite(&change, task, &rules.Command{Verb: rules.MakeReady, TakeTurn: input.Limits.Ordered}, now)
	}
	for _, task := range plan.Hold {
		b.addWrite(&change, task, &rules.Command{Verb: rules.Hold}, now)
	}

	entry := driver.Entry{EntryKey: driver.PartitionKey(r.queue, r.partition), WakeAt: plan.WakeAt}
	if plan.State != (rules.PartitionState{}) || len(later) > 0 {
		entry.Data, _ = laterfields.Encode(plan.State, later) // numbers and times
	}
	if !plan.Empty {
		entry.Version = ident.NewVersion()
	}
	sameEntry := bytes.Equal(entry.Data, front.Entry.Data) && entry.WakeAt.Equal(front.Entry.WakeAt)
	change.Checks = []driver.EntryCheck{{EntryKey: queueKey(r.queue), Expect: settings.entry.Version}}
	switch {
	case sameEntry && input.Limits.Ordered && r.isCompletion() && len(plan.MakeReady) == 1 && len(plan.Hold) == 0:
		// The turn passes straight on, so the entry need not change. Another process that plans meanwhile sees
		// either this task running or the next one with the turn, and in both cases rightly releases nothing.
		change.Checks = append(change.Checks, driver.EntryCheck{EntryKey: entry.EntryKey, Expect: front.Entry.Version})
	case sameEntry && len(change.Writes) == 0 && !r.mustWrite:
	case entry.Version != 0 || front.Entry.Version != 0:
		change.Entries = []driver.EntryWrite{{Entry: entry, Expect: front.Entry.Version}}
	}
	return change
}

// tasksOf returns the partition's tasks as they will be once the request's own writes have been made.
func (r *request) tasksOf(front *driver.Partition) []*driver.Record {
	tasks := make([]*driver.Record, 0, len(front.Active)+len(front.Waiting)+1)
	seen := map[driver.TaskID]bool{}
	add := func(task *driver.Record) {
		if !seen[task.ID] {
			tasks, seen[task.ID] = append(tasks, task), true
		}
	}
	for _, w := range r.change.Writes {
		add(w.Record)
	}
	for _, records := range [][]driver.Record{front.Active, front.Waiting} {
		for i := range records {
			add(&records[i])
		}
	}
	if r.prefer != nil {
		add(r.prefer)
	}
	return tasks
}

// addWrite adds a command to a change, which may already write the same task.
func (b *Balancer) addWrite(change *driver.Change, task *driver.Record, command *rules.Command, now time.Time) {
	next, err := b.client.Propose(task, command, now)
	if err != nil {
		return // the task needs a later release, which will admit it
	}
	if i := slices.IndexFunc(change.Writes, func(w driver.Write) bool { return w.Record == task }); i >= 0 {
		change.Writes[i].Record, next.Writes = next.Writes[0].Record, nil
	}
	client.Merge(change, next)
}
