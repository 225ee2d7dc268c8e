package schedules

import "time"

// pace keeps a long backlog of due schedules from taking the whole store. A burst is fired at full speed.
// What is left after that goes in small pages, so that no other write waits long behind one, and, while other
// queues are in use, with a rest after each in which they have their turn.
//
// It works in real time, as a database does. Its zero value is ready.
type pace struct {
	backlogSince time.Time     // zero if there is none
	fired        int           // rows of the backlog, by this process
	pages        int           // since the burst
	quickest     time.Duration // of those
}

const (
	// A burst ends after so many rows, or when its backlog has lasted so long.
	burstRows   = 5 * writeSize
	burstLength = time.Second

	smallestPage = 20
	workPerRow   = 50 * time.Microsecond // roughly
	longestRest  = 250 * time.Millisecond

	// restFactor allows for each run's claim, completion and history, which together cost twice its firing.
	restFactor = 2
)

func (p *pace) isSlowed() bool {
	return p.fired >= burstRows || !p.backlogSince.IsZero() && time.Since(p.backlogSince) >= burstLength
}

// latency estimates the part of a page's time that is spent on the way to a distant store or its standby, and
// keeps nobody else waiting.
func (p *pace) latency() time.Duration {
	const onNearStore = 2 * time.Millisecond
	return max(p.quickest-onNearStore, 0)
}

// pageSize is larger for a distant store, where small pages would achieve little. Some are small even there,
// to find out how distant it is.
func (p *pace) pageSize() int {
	const probes = 8
	switch {
	case !p.isSlowed():
		return writeSize
	case p.pages < probes || p.pages%probes == 0:
		return smallestPage
	}
	return min(smallestPage+int(p.latency()/workPerRow), writeSize)
}

// noteBacklog says that more rows are due than a page holds.
func (p *pace) noteBacklog() {
	if p.backlogSince.IsZero() {
		p.backlogSince = time.Now()
	}
}

// note takes in a page that took so long to read and fire, and returns the rest that other queues need after it.
func (p *pace) note(fired *page, took time.Duration) (rest time.Duration) {
	if !fired.more {
		*p = pace{}
		return 0
	}
	p.noteBacklog()
	if p.isSlowed() && fired.written > 0 {
		if p.pages == 0 || took < p.quickest {
			p.quickest = took
		}
		p.pages++
		rest = min(restFactor*(took-p.latency()), longestRest)
	}
	p.fired += fired.written
	return rest
}
