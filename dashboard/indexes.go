package dashboard

import (
	"sync"
	"time"

	"github.com/belfry-go/belfry/workload"
)

// storedIndexes keeps the index of each group that someone has lately looked at. That of all schedules is under "".
type storedIndexes struct {
	mu      sync.Mutex
	byGroup map[string]*keptIndex
}

type keptIndex struct {
	*storedIndex
	usedAt time.Time
}

func (all *storedIndexes) of(tasks *workload.Scheduler, group string) *storedIndex {
	all.mu.Lock()
	defer all.mu.Unlock()
	kept := all.byGroup[group]
	if kept == nil {
		kept = &keptIndex{storedIndex: &storedIndex{tasks: tasks, group: group}}
		if all.byGroup == nil {
			all.byGroup = map[string]*keptIndex{}
		}
		all.byGroup[group] = kept
		all.dropWhenIdle(kept)
	}
	kept.usedAt = time.Now()
	return kept.storedIndex
}

// dropWhenIdle frees an index's memory. A large one is kept for longer, since it takes long to read again.
func (all *storedIndexes) dropWhenIdle(kept *keptIndex) {
	time.AfterFunc(requestTimeout, func() {
		lifetime := requestTimeout
		if kept.isLarge() {
			lifetime = 15 * time.Minute
		}
		all.mu.Lock()
		defer all.mu.Unlock()
		if time.Since(kept.usedAt) < lifetime {
			all.dropWhenIdle(kept)
		} else {
			delete(all.byGroup, kept.group)
		}
	})
}
