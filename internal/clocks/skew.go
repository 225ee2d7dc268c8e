package clocks

import (
	"sync/atomic"
	"time"
)

// Skew estimates how far a store's clock is ahead of the local wall clock. The zero value takes
// them to agree. It is safe for concurrent use.
type Skew struct{ offset atomic.Int64 }

// Observe takes in that the store's clock read storeNow at some moment between sent and received.
// It moves the estimate no further than that proves, so a slow reply or a frozen process teaches
// it nothing false, and latency does not part two clocks that agree.
func (s *Skew) Observe(sent, received, storeNow time.Time) {
	least := storeNow.Round(0).Sub(received)
	most := least + max(received.Sub(sent), 0)
	for {
		old := s.offset.Load()
		offset := min(max(old, int64(least)), int64(max(most, least))) // most may have overflowed
		if offset == old || s.offset.CompareAndSwap(old, offset) {
			return
		}
	}
}

// Offset returns the store's time less the local time.
func (s *Skew) Offset() time.Duration { return time.Duration(s.offset.Load()) }
