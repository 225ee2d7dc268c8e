//go:build unix

package faulttest

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

// leaseSighting is a claim that has returned, or the ends of leases that are about to be written. Its
// times are Unix nanoseconds on the host's true clock, which is also the store's.
type leaseSighting struct {
	At      int64
	Granted []lease    `json:",omitzero"`
	Ends    []leaseEnd `json:",omitzero"`
}

type leaseID struct {
	Task  workload.TaskID
	Token uint64
}

// lease was granted between SentAt and ReturnedAt. It was surely held from ReturnedAt until HeldUntil.
type lease struct {
	ID                            leaseID
	Partition                     string
	SentAt, ReturnedAt, HeldUntil int64
}

type leaseEnd struct {
	ID       leaseID
	EndsTask bool
}

// leaseSpy is a real store that reports leases.
type leaseSpy struct {
	workload.Store
	report func(leaseSighting)
}

func (s leaseSpy) Claim(ctx context.Context, c driver.Claim) (driver.Claimed, error) {
	sentAt := time.Now().UnixNano()
	if c.Again {
		sentAt = 0 // its leases were granted at some time before
	}
	claimed, err := s.Store.Claim(ctx, c)
	seen := leaseSighting{At: time.Now().UnixNano()}
	for _, r := range claimed.Records {
		seen.Granted = append(seen.Granted, lease{leaseID{r.ID, r.Token}, r.Partition, sentAt, seen.At, r.ExpiresAt.UnixNano()})
	}
	if err == nil && len(seen.Granted) > 0 {
		s.report(seen)
	}
	return claimed, err
}

func (s leaseSpy) Apply(ctx context.Context, changes []driver.Change) ([]bool, error) {
	seen := leaseSighting{At: time.Now().UnixNano()}
	for _, w := range writesOf(changes) {
		if w.State.Terminal() || w.From.State == workload.Running && w.State != workload.Running {
			seen.Ends = append(seen.Ends, leaseEnd{leaseID{w.ID, w.Token}, w.State.Terminal()})
		}
	}
	if len(seen.Ends) > 0 {
		s.report(seen)
	}
	return s.Store.Apply(ctx, changes)
}

// epoch is a span in which a queue's settings were sure to hold.
type epoch struct {
	limits      workload.Limits
	paused      bool
	from, until int64
}

func (e epoch) binds(l lease) bool { return l.SentAt >= e.from && l.ReturnedAt <= e.until }

// leaseHistory checks leases against the limits of their time. It goes by what is sure, so a slow
// machine can hide a violation from it but cannot make one up.
type leaseHistory struct {
	mu           sync.Mutex
	leases       map[leaseID]lease
	leaseEndedAt map[leaseID]int64 // at the earliest
	taskEndedAt  map[workload.TaskID]int64
	inOrder      map[string][]workload.TaskID // by partition
	epochs       []epoch
}

func newLeaseHistory() *leaseHistory {
	return &leaseHistory{
		leases: map[leaseID]lease{}, leaseEndedAt: map[leaseID]int64{}, taskEndedAt: map[workload.TaskID]int64{}, inOrder: map[string][]workload.TaskID{},
	}
}

func (h *leaseHistory) add(s leaseSighting) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, l := range s.Granted {
		if _, repeated := h.leases[l.ID]; !repeated {
			h.leases[l.ID] = l
		}
	}
	for _, end := range s.Ends {
		h.leaseEndedAt[end.ID] = min(cmp.Or(h.leaseEndedAt[end.ID], s.At), s.At)
		if end.EndsTask {
			h.taskEndedAt[end.ID.Task] = min(cmp.Or(h.taskEndedAt[end.ID.Task], s.At), s.At)
		}
	}
}

func (h *leaseHistory) submitted(partition string, ids []workload.TaskID) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.inOrder[partition] = append(h.inOrder[partition], ids...)
}

func (h *leaseHistory) beginEpoch(limits workload.Limits, paused bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.epochs = append(h.epochs, epoch{limits, paused, time.Now().UnixNano(), math.MaxInt64})
}

func (h *leaseHistory) endEpoch() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.epochs) > 0 {
		h.epochs[len(h.epochs)-1].until = time.Now().UnixNano()
	}
}

// hasTested returns an error unless so many different limits have each bound a lease.
func (h *leaseHistory) hasTested(limits int) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	tested, leases := map[workload.Limits]bool{}, slices.Collect(maps.Values(h.leases))
	for _, e := range h.epochs {
		if slices.ContainsFunc(leases, e.binds) {
			tested[e.limits] = true
		}
	}
	if len(tested) < limits {
		return fmt.Errorf("tasks have started only under %v", tested)
	}
	return nil
}

// verify is for when the processes have ended. It returns counts of what it checked.
func (h *leaseHistory) verify(fail func(string, ...any)) map[string]int {
	counts := map[string]int{"leases": len(h.leases), "tasks ended": len(h.taskEndedAt), "settings": len(h.epochs)}
	byPartition := map[string][]lease{} // and "" for the whole queue
	for _, l := range h.leases {
		l.HeldUntil = min(l.HeldUntil, cmp.Or(h.leaseEndedAt[l.ID], l.HeldUntil))
		byPartition[""] = append(byPartition[""], l)
		if l.Partition != "" {
			byPartition[l.Partition] = append(byPartition[l.Partition], l)
		}
	}
	for partition, leases := range byPartition {
		slices.SortFunc(leases, func(a, b lease) int { return cmp.Compare(a.ReturnedAt, b.ReturnedAt) })
		for _, e := range h.epochs {
			concurrency, rate, ordered := e.limitsOn(partition)
			bound := slices.DeleteFunc(slices.Clone(leases), func(l lease) bool { return !e.binds(l) })
			if e.paused && len(bound) > 0 {
				fail("%+v was granted during a pause", bound[0])
			}
			for i, l := range bound {
				switch held := e.heldWith(l, leases); {
				case concurrency > 0 && held > concurrency:
					fail("%d leases were held in partition %q under %+v", held, partition, e.limits)
				case concurrency > 0 && held == concurrency:
					counts["took the last place"]++
				}
				if exceeds(rate, bound[:i+1]) {
					fail("too many starts in partition %q under %+v", partition, e.limits)
				}
				if ordered {
					counts["in order"]++
					h.verifyOrder(l, fail)
				}
			}
		}
	}
	return counts
}

// limitsOn returns the limits on a partition or, given "", on the whole queue.
func (e epoch) limitsOn(partition string) (concurrency int, rate workload.Rate, ordered bool) {
	switch {
	case partition == "":
		return e.limits.Concurrency, e.limits.Rate, false
	case e.limits.Ordered:
		return 1, e.limits.PartitionRate, true
	}
	return e.limits.PartitionConcurrency, e.limits.PartitionRate, false
}

// heldWith counts the leases that were held when l's claim returned. It leaves out any that earlier
// limits may have granted after l, so the last of them to be granted was bound by this epoch's.
func (e epoch) heldWith(l lease, leases []lease) (held int) {
	for _, other := range leases {
		if other.ReturnedAt <= l.ReturnedAt && l.ReturnedAt < other.HeldUntil && (e.binds(other) || other.ReturnedAt < l.SentAt) {
			held++
		}
	}
	return held
}

// exceeds reports whether any span that ends with the last of the leases has too many of them.
func exceeds(rate workload.Rate, leases []lease) bool {
	since, until := int64(math.MaxInt64), leases[len(leases)-1].ReturnedAt
	for n := 1; rate.Starts > 0 && n <= len(leases); n++ {
		since = min(since, leases[len(leases)-n].SentAt)
		if n > rate.Burst+int(time.Duration(until-since)*time.Duration(rate.Starts)/rate.Per) {
			return true
		}
	}
	return false
}

func (h *leaseHistory) verifyOrder(l lease, fail func(string, ...any)) {
	tasks := h.inOrder[l.Partition]
	place := slices.Index(tasks, l.ID.Task)
	for i := range place {
		if endedAt := h.taskEndedAt[tasks[i]]; endedAt == 0 || endedAt > l.ReturnedAt {
			fail("task %d of partition %q started before task %d had finished", place, l.Partition, i)
		}
	}
}
