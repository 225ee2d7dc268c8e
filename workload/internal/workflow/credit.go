package workflow

import (
	"sync"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

// Credits lets a process send to a long inbox without counting that each time, which for ten thousand signals
// would read fifty million rows. A count is good for a small share of the room that it has found, and for a
// second, so that many processes together still keep to the limit. The zero value is ready, and it is safe for
// concurrent use.
type Credits struct {
	mu      sync.Mutex
	byInbox map[driver.LogKey]credit
}

type credit struct {
	sends int
	until time.Time
}

// grant follows a count of an inbox.
func (cs *Credits) grant(inbox driver.LogKey, count int, now time.Time) {
	const longInbox, share, mostInboxes = 100, 100, 1000
	if count < longInbox {
		return
	}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if len(cs.byInbox) >= mostInboxes {
		clear(cs.byInbox)
	}
	put(&cs.byInbox, inbox, credit{(MaxWaitingSignals - count) / share, now.Add(time.Second)})
}

// spend reports whether a signal may be sent without a count.
func (cs *Credits) spend(inbox driver.LogKey, now time.Time) bool {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	c := cs.byInbox[inbox]
	if c.sends <= 0 || now.After(c.until) {
		delete(cs.byInbox, inbox)
		return false
	}
	c.sends--
	cs.byInbox[inbox] = c
	return true
}
