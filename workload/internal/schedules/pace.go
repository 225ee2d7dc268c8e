package schedules

import (
	"context"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry/internal/clocks"
)

// pace keeps a long backlog of due schedules from taking the whole store. A burst is fired at full speed.
// What is left after that goes in small pages, so that no other write waits long behind one, and with a rest
// after each, in which its tasks are run and recorded and the other queues have their turn.
//
// It works in real time, as a database does. Its zero value is ready.
type pace struct {
	roundTrip time.Duration // the quickest read so far: the part of a call that keeps nobody else waiting

	backlogSince time.Time // zero if there is none
	fired        int       // rows of the backlog, by this process
}

const (
	// A burst ends after so many rows, or when its backlog has lasted so long.
	burstRows   = 5 * writeSize
	burstLength = time.Second

	smallestPage = 20
	longestRest  = 250 * time.Millisecond

	// restFactor allows for each run's claim, completion and history, which together cost twice its firing.
	restFactor = 3
)

func (p *pace) observeRead(took time.Duration) {
	if p.roundTrip == 0 || took < p.roundTrip {
		p.roundTrip = took
	}
}

// observePage takes in how many rows were fired, and whether more are due.
func (p *pace) observePage(fired int, more bool) {
	p.fired += fired
	if !more {
		p.backlogSince, p.fired = time.Time{}, 0
	} else if p.backlogSince.IsZero() {
		p.backlogSince = time.Now()
	}
}

func (p *pace) isSlowed() bool {
	return p.fired >= burstRows || !p.backlogSince.IsZero() && time.Since(p.backlogSince) >= burstLength
}

// pageSize is larger for a distant store, where small pages would spend most of their time on the way.
func (p *pace) pageSize() int {
	const workPerRow = 25 * time.Microsecond // roughly
	if !p.isSlowed() {
		return writeSize
	}
	return min(smallestPage+int(p.roundTrip/workPerRow), writeSize)
}

// rest follows a page whose read and write took so long. It returns early if ctx ends.
func (p *pace) rest(ctx context.Context, took time.Duration) {
	if work := took - 2*p.roundTrip; work > 0 && p.isSlowed() {
		_ = clocks.Sleep(ctx, clockwork.NewRealClock(), min(restFactor*work, longestRest))
	}
}
