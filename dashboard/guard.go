package dashboard

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/belfry-go/belfry"
)

// guardPatience is how long a page waits for the guard, before it shows what it last knew.
const guardPatience = 2 * time.Second

// guardView keeps the dashboard's idea of the exclusive schedules up to date while someone looks. Reading
// all of them takes long if there are very many, so then it is done seldom, and no page waits for it.
type guardView struct {
	mu         sync.Mutex
	unhosted   map[string]*belfry.ScheduleReport // those that only other instances host; never changed, only replaced
	err        error                             // of the last reading
	took       time.Duration                     // by the last reading that succeeded
	nextReadAt time.Time
	reading    chan struct{} // closed at the end of the reading in progress; nil if there is none
}

// read refreshes the scheduler's own exclusive schedules, and returns the others. fresh reports
// whether all that was done just now.
func (v *guardView) read(ctx context.Context, s *belfry.Scheduler) (unhosted map[string]*belfry.ScheduleReport, fresh bool, err error) {
	const quick = 100 * time.Millisecond
	v.mu.Lock()
	if v.reading == nil && !time.Now().Before(v.nextReadAt) {
		v.reading = make(chan struct{})
		go v.readAll(context.WithoutCancel(ctx), s)
	}
	reading, worthWaiting := v.reading, v.took < quick
	v.mu.Unlock()

	if reading != nil && worthWaiting {
		patience := time.NewTimer(guardPatience)
		defer patience.Stop()
		select {
		case <-reading:
			fresh = true
		case <-patience.C:
			err = errors.New("the guard is slow to answer")
		}
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.err != nil {
		err = v.err
	}
	return v.unhosted, fresh, err
}

func (v *guardView) readAll(ctx context.Context, s *belfry.Scheduler) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	began := time.Now()
	unhosted, err := readGuard(ctx, s)

	v.mu.Lock()
	defer v.mu.Unlock()
	v.err = err
	if err == nil {
		v.unhosted, v.took = unhosted, time.Since(began)
		v.nextReadAt = time.Now().Add(20 * v.took) // so that viewers keep the guard busy for a twentieth of the time at most
	}
	close(v.reading)
	v.reading = nil
}

func readGuard(ctx context.Context, s *belfry.Scheduler) (unhosted map[string]*belfry.ScheduleReport, err error) {
	if err := s.Refresh(ctx); err != nil {
		return nil, err
	}
	reports, err := s.ListExclusive(ctx)
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return nil, err
	}
	unhosted = map[string]*belfry.ScheduleReport{}
	for i := range reports {
		name := reports[i].Definition.Name
		if _, hosted := s.Definition(name); !hosted {
			report := reports[i] // a copy, so that the rest can be collected
			unhosted[name] = &report
		}
	}
	return unhosted, nil
}
