package workload

import (
	"cmp"
	"slices"
	"time"
)

// What is kept of finished closures, and for how long.

// brief is all that there is to say of a closure that simply ran and completed, as nearly all do.
// Keeping whole entries for those would cost more, in cache misses and collection, than running them.
type brief struct {
	ref
	kind, queue                string
	spec                       *Spec
	priority                   int
	created, started, finished int64 // Unix nanoseconds
}

// retire keeps a finished closure's status, and lets go of what that does not need.
func (cs *closures) retire(c *closure) {
	if c.State == Completed && c.Token == 1 && c.Owner == cs.s.opts.Instance && c.Key == "" && c.RunAt.IsZero() &&
		c.Notes == nil && c.Checkpoint == nil && c.Result == nil {
		*cs.briefs.push() = brief{c.ref, c.Kind, c.Queue, c.Spec, c.Priority, c.CreatedAt.UnixNano(), c.StartedAt.UnixNano(), c.FinishedAt.UnixNano()}
		cs.recycle(c)
	} else {
		if c.State == Completed || c.role == streamed { // so it will not be retried
			if c.values = nil; c.Key == "" {
				c.body = nil
			}
		}
		cs.retired.push(c, &c.inLine, rank{})
	}
	if cs.retired.len+cs.briefs.len > cs.s.opts.MaxRetained {
		cs.dropOldest()
	}
}

func (cs *closures) expand(b *brief) Record {
	r := Record{
		ID: cs.s.closureID(b.ref), Kind: b.kind, Queue: b.queue, Priority: b.priority, Spec: b.spec,
		Attempt: 1, Token: 1, CreatedAt: time.Unix(0, b.created), StartedAt: time.Unix(0, b.started),
	}
	r.begin(r.CreatedAt)
	r.end(Completed, time.Unix(0, b.finished))
	r.Owner = cs.s.opts.Instance
	return r
}

// expire drops what is older than Retention.
func (cs *closures) expire(now time.Time) {
	cutoff := now.Add(-cs.s.opts.Retention)
	for k := cs.retired.first(); k != nil && k.item.FinishedAt.Before(cutoff); k = cs.retired.first() {
		cs.drop(k.item)
	}
	for cs.briefs.len > 0 && time.Unix(0, cs.briefs.at(0).finished).Before(cutoff) {
		cs.briefs.pop()
	}
}

func (cs *closures) dropOldest() {
	if k := cs.retired.first(); k != nil && (cs.briefs.len == 0 || k.item.FinishedAt.UnixNano() <= cs.briefs.at(0).finished) {
		cs.drop(k.item)
	} else {
		cs.briefs.pop()
	}
}

func (cs *closures) drop(c *closure) {
	cs.retired.remove(&c.inLine)
	delete(cs.keys, taskKey{c.Kind, c.Key})
	cs.recycle(c)
}

func (cs *closures) recycle(c *closure) {
	*c = closure{ref: ref{place: c.place}}
	cs.free = append(cs.free, c)
}

func (cs *closures) count(into map[Count]int, now time.Time) {
	cs.expire(now)
	for _, c := range cs.all {
		if c.State != 0 {
			into[c.group()]++
		}
	}
	for b := range cs.briefs.newestFirst {
		into[Count{Queue: b.queue, Kind: b.kind, State: Completed}]++
	}
}

// list returns the newest closures that match f.
func (cs *closures) list(f Filter, now time.Time) []Record {
	cs.expire(now)
	var records []Record
	var floor int64 // nothing older can be among the newest
	trim := func() {
		slices.SortFunc(records, func(a, b Record) int { return cmp.Compare(b.ID, a.ID) })
		if len(records) >= f.Limit {
			records, floor = records[:f.Limit], records[f.Limit-1].ID.serial()
		}
	}
	before := f.Before.serial()
	wanted := func(at ref, group Count) bool {
		return at.serial > floor && f.matches(group) &&
			(f.Before == "" || at.serial < before || at.serial == before && cs.s.closureID(at) < f.Before)
	}
	add := func(r Record) {
		if records = append(records, r); len(records) == 2*f.Limit {
			trim()
		}
	}
	for b := range cs.briefs.newestFirst {
		if wanted(b.ref, Count{Queue: b.queue, Kind: b.kind, State: Completed}) {
			add(cs.expand(b))
		}
	}
	for _, c := range slices.Backward(cs.all) {
		if wanted(c.ref, c.group()) {
			cs.id(c)
			add(c.Record)
		}
	}
	trim()
	return records
}

// briefs is a ring that grows when it is full.
type briefs struct {
	ring       []brief
	first, len int
}

func (bs *briefs) at(i int) *brief {
	if i += bs.first; i >= len(bs.ring) {
		i -= len(bs.ring)
	}
	return &bs.ring[i]
}

func (bs *briefs) push() *brief {
	if bs.len == len(bs.ring) {
		bs.ring, bs.first = slices.Concat(bs.ring[bs.first:], bs.ring[:bs.first], make([]brief, bs.len/4+16)), 0
	}
	bs.len++
	return bs.at(bs.len - 1)
}

func (bs *briefs) pop() {
	bs.at(0).spec = nil
	bs.first, bs.len = (bs.first+1)%len(bs.ring), bs.len-1
}

func (bs *briefs) newestFirst(yield func(*brief) bool) {
	for i := bs.len - 1; i >= 0 && yield(bs.at(i)); i-- {
	}
}
