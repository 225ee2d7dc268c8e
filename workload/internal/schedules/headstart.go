package schedules

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry/internal/clocks"
)

// headStart lets a burst of runs start before the ends of its first ones are recorded. Of 1,000 on SQLite,
// that takes two fifths off the CPU time that passes before the last has started.
//
// The marks of other topics wait too, so it is about as short as a batch of marks takes, and rare. It passes
// in real time, as a database's work does. Its zero value is ready, and it is safe for concurrent use.
type headStart struct{ began atomic.Pointer[time.Time] }

const (
	headStartLength = 150 * time.Millisecond
	headStartEvery  = time.Second
)

func (h *headStart) begin() {
	now := time.Now()
	if began := h.began.Load(); began == nil || now.Sub(*began) >= headStartEvery {
		h.began.Store(&now)
	}
}

// await returns once any head start is over.
func (h *headStart) await(ctx context.Context) error {
	began := h.began.Load()
	if began == nil || time.Since(*began) >= headStartLength {
		return nil
	}
	return clocks.Sleep(ctx, clockwork.NewRealClock(), headStartLength-time.Since(*began))
}
