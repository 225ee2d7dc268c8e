package belfry

// When hundreds of schedules are due at one instant, their alarms start the runs on goroutines
// that are already awake, and wake the loops afterwards to record them. A sleeping loop offers its
// prepared run for that, and takes the offer back, or waits for the attempt, before it does
// anything else.

// offer is for runs that can start without waiting for a guard or a group's limit.
func (l *loop) offer() {
	if r := l.next; r != nil && !r.def.Exclusive && r.def.slots == nil {
		l.offered = true
		r.errand.Add(1)
		l.onOffer.Store(r)
	}
}

// RunErrand starts the run on offer, if there is one.
func (l *loop) RunErrand() {
	if r := l.onOffer.Swap(nil); r != nil {
		defer r.errand.Done()
		l.start(r)
	}
}

func (l *loop) withdraw() {
	if l.offered && l.onOffer.Swap(nil) == nil {
		l.next.errand.Wait()
		l.next = nil
	}
	l.offered = false
}
