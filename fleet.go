package belfry

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/belfry-go/belfry/internal/batch"
	"github.com/belfry-go/belfry/internal/clocks"
)

const (
	guardTimeout = 5 * time.Second // for one call, in real time
	pollEvery    = 30 * time.Second
	batchSize    = 1000
	batchLanes   = 3 // so that a call that hangs does not hold up renewals
)

// fleet stands between a scheduler and its guard. It batches calls, bounds them, and reads every
// record now and then to learn what other instances have changed.
type fleet struct {
	s     *Scheduler
	loads batch.Batcher[string, GuardRecord]
	swaps batch.Batcher[GuardWrite, GuardRecord]
	alarm clocks.Alarm

	mu      sync.Mutex
	trouble error     // of the latest periodic read
	lostDue time.Time // the latest occurrence that went to another instance
	lost    int       // how many schedules were due then
	crowded bool      // and whether many were at the one before
}

func newFleet(s *Scheduler) *fleet {
	f := &fleet{s: s, alarm: clocks.NewAlarm()}
	f.loads.Flush = distinct(s.opts.Guard.Load, func(name string) string { return name })
	f.swaps.Flush = distinct(s.opts.Guard.Swap, func(w GuardWrite) string { return w.Name })
	f.loads.Size, f.loads.Lanes, f.loads.Timeout = 10*batchSize, batchLanes, guardTimeout
	f.swaps.Size, f.swaps.Lanes, f.swaps.Timeout = batchSize, batchLanes, guardTimeout
	return f
}

type guardCall[T any] func(context.Context, []T) ([]GuardRecord, error)

// distinct keeps a name from appearing twice in one call, by splitting the batch where it would.
func distinct[T any](call guardCall[T], name func(T) string) guardCall[T] {
	return func(ctx context.Context, items []T) (all []GuardRecord, _ error) {
		seen := make(map[string]bool, len(items))
		for len(items) > 0 {
			n := 0
			for clear(seen); n < len(items) && !seen[name(items[n])]; n++ {
				seen[name(items[n])] = true
			}
			records, err := call(ctx, items[:n:n])
			if err != nil {
				return nil, err
			}
			if len(records) != n {
				return nil, fmt.Errorf("%d records came back for %d names", len(records), n)
			}
			all, items = append(all, records...), items[n:]
		}
		return all, nil
	}
}

func (f *fleet) load(ctx context.Context, name string) (GuardRecord, error) {
	if f.s.opts.Disabled {
		return GuardRecord{}, errDisabled
	}
	return checkReply(f.loads.Do(ctx, name))
}

func (f *fleet) swap(ctx context.Context, w GuardWrite) (GuardRecord, error) {
	return checkReply(f.swaps.Do(ctx, w))
}

func checkReply(r GuardRecord, err error) (GuardRecord, error) {
	switch {
	case err != nil:
	case r.Err != nil:
		err = r.Err
	case r.Now.IsZero():
		err = errors.New("the reply lacks the store's time")
	default:
		return r, nil
	}
	return r, fmt.Errorf("guard: %w", err)
}

// lostAmongMany notes a schedule whose occurrence went to another instance, and reports whether
// this one has lost more, at that instant or the one before, than are worth contesting. Next time,
// those hang back and read before they claim: even a few refused writes hold up the winners in
// their batch.
func (f *fleet) lostAmongMany(due time.Time) bool {
	const contested = 64
	f.mu.Lock()
	defer f.mu.Unlock()
	if !due.Equal(f.lostDue) {
		f.lostDue, f.lost, f.crowded = due, 0, f.lost > contested
	}
	f.lost++
	return f.lost > contested || f.crowded
}

// erase deletes the record of a schedule that this scheduler does not host. If that is not safe
// yet, it only drops the history.
func (f *fleet) erase(ctx context.Context, name string) error {
	p := &replica{s: f.s, name: name}
	if err := p.load(ctx); err != nil {
		return err
	}
	if v := p.snapshot(); v.version != 0 && (v.err == nil && v.erasable(v.readAt) || errors.Is(v.err, errCorrupt)) {
		if reply, err := f.swap(ctx, GuardWrite{Name: name, Expect: v.version}); err != nil || reply.Version == 0 {
			return err
		}
	}
	_, err := p.update(ctx, true, func(v *view, now time.Time) bool {
		v.forget(now)
		v.trigger, v.rival = "", "" // so that whoever hosts it next owes nothing from before
		return v.version != 0
	})
	return err
}

// launch starts the periodic read.
func (f *fleet) launch() {
	if f == nil || !f.s.life.Enter() {
		return
	}
	f.s.alarms.Set(&f.alarm, f.s.now().wall.Add(pollEvery))
	go f.watch()
}

func (f *fleet) watch() {
	ctx := f.s.life.Halted()
	defer func() {
		if ctx.Err() == nil { // a callback called runtime.Goexit
			go f.watch()
			return
		}
		f.s.alarms.Set(&f.alarm, time.Time{})
		f.s.life.Leave()
	}()
	for f.alarm.Wait(ctx.Done()); ctx.Err() == nil; f.alarm.Wait(ctx.Done()) {
		f.s.alarms.Set(&f.alarm, f.s.now().wall.Add(pollEvery))
		if err := f.poll(ctx); ctx.Err() == nil {
			f.report(err)
		}
	}
}

// poll reads all exclusive schedules in one call, and wakes those with news.
func (f *fleet) poll(ctx context.Context) error {
	var books []*sharedLedger
	var requests []request
	var names []string
	for _, l := range f.s.sortedLoops() {
		if def, book := l.current(); def.Exclusive {
			b := book.(*sharedLedger)
			books, requests, names = append(books, b), append(requests, b.request()), append(names, b.name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	replies, err := batch.Call(ctx, guardTimeout, f.loads.Flush, names)
	for i, reply := range replies {
		if _, bad := checkReply(reply, nil); bad == nil {
			books[i].heard(requests[i], reply)
		} else {
			err = fmt.Errorf("%q: %w", names[i], bad)
		}
	}
	return err
}

func (f *fleet) report(err error) {
	f.mu.Lock()
	was := f.trouble
	f.trouble = err
	f.mu.Unlock()
	if err != nil && was == nil {
		f.s.emit(Event{Kind: EventGuardFailed, Err: err})
	} else if err == nil && was != nil {
		f.s.emit(Event{Kind: EventGuardRecovered})
	}
}
