package belfry

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/belfry-go/belfry/internal/ident"
)

// view is the latest that this process has heard of one record.
type view struct {
	record
	version int64 // 0 while the guard has no record
	err     error // why that version cannot be read; the record is then the one before
	replies uint64

	readAt           time.Time // the store's time in the latest reply
	storeAt, localAt time.Time // one moment, on the store's clock and on the scheduler's
	renewalSeenAt    time.Time // on the scheduler's clock
}

// now estimates the store's time from the scheduler's.
func (v *view) now(local time.Time) time.Time {
	if v.replies == 0 {
		return local.Round(0)
	}
	return v.storeAt.Add(max(local.Sub(v.localAt), 0))
}

// skew is the store's clock less the scheduler's wall clock, as of the latest reply.
func (v *view) skew() time.Duration { return v.storeAt.Sub(v.localAt) }

// setClock takes in a reading of the store's clock, made at some time between sent and received.
// An estimate that agrees with it stays, so clocks that are in step are not put out of it by
// latency. It returns the correction.
func (v *view) setClock(read, sent, received time.Time) time.Duration {
	guess := v.now(received)
	v.storeAt = later(read, earlier(guess, read.Add(received.Sub(sent))))
	v.readAt, v.localAt = read, received
	v.renewalSeenAt = earlier(v.renewalSeenAt, received)
	return v.storeAt.Sub(guess)
}

// takeoverAt returns when the claim may be taken from its holder: once it has expired on the
// store's clock, and a whole lease has passed without a renewal on ours. Either clock may step.
func (v *view) takeoverAt(now, local time.Time) time.Time {
	return later(v.run.expiry(), now.Add(v.run.lease-local.Sub(v.renewalSeenAt)))
}

// replica keeps a view of one record, and changes the record by conditional writes. It is safe
// for concurrent use.
type replica struct {
	s    *Scheduler
	name string

	mu     sync.Mutex
	view   view
	stalls int // writes in a row that were refused for no reason
}

// request marks when a call was made.
type request struct {
	sent    time.Time
	replies uint64
}

func (p *replica) snapshot() view {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.view
}

func (p *replica) request() request {
	p.mu.Lock()
	defer p.mu.Unlock()
	return request{p.s.opts.Clock.Now(), p.view.replies}
}

// load brings the view up to date.
func (p *replica) load(ctx context.Context) error {
	req := p.request()
	reply, err := p.s.fleet.load(ctx, p.name)
	if err == nil {
		p.accept(req, reply, nil)
	}
	return err
}

// clockTolerance is the error in a sleeper's idea of the store's time that is not worth waking it.
const clockTolerance = 10 * time.Millisecond

// accept takes a reply into the view, and reports whether it brought news. If the reply is to a
// write that was applied, written saves decoding it.
func (p *replica) accept(req request, reply GuardRecord, written *record) (news bool) {
	p.mu.Lock()
	v := &p.view
	changed, vanished := reply.Version != v.version, reply.Version == 0 && v.version != 0
	received := p.s.opts.Clock.Now()
	if changed {
		r, err := v.record, error(nil) // a record that has vanished is made again from this
		if written != nil {
			r = *written
		} else if !vanished {
			r, err = decodeRecord(reply.Data)
		}
		if v.replies != req.replies && err == nil && (vanished || r.serial < v.serial) {
			p.mu.Unlock()
			return false // a newer reply has overtaken this one
		}
		if v.version, v.err = reply.Version, err; err == nil {
			if r.run.nonce != v.run.nonce || !r.run.renewedAt.Equal(v.run.renewedAt) {
				v.renewalSeenAt = received
			}
			v.record = r
		}
	}
	correction := v.setClock(reply.Now.UTC(), req.sent, received)
	if v.replies == 0 && reply.Version == 0 {
		v.shift(correction) // the first history was written on the scheduler's clock
	}
	v.replies++
	p.mu.Unlock()

	if vanished {
		p.s.emit(Event{Kind: EventRecordVanished, Schedule: p.name})
	}
	return changed || correction.Abs() > clockTolerance
}

// write stores r in place of the given version. The store refuses it before now, so no time in a
// record is ever ahead of the store's clock, however wrong the estimate was.
func (p *replica) write(ctx context.Context, version int64, r *record, now time.Time) (applied bool, err error) {
	r.serial++
	w := GuardWrite{Name: p.name, Expect: version, Version: ident.NewVersion(), Data: r.encode(), NotBefore: now}
	req := p.request()
	reply, err := p.s.fleet.swap(ctx, w)
	if err != nil {
		return false, err
	}
	if applied = reply.Version == w.Version; !applied {
		r = nil
	}
	p.accept(req, reply, r)

	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stalls++; reply.Version != version || reply.Now.Before(now) {
		p.stalls = 0
	}
	if p.stalls > 1 { // once is a store that read its clock twice
		return false, errors.New("the guard refuses a write whose conditions are met")
	}
	return applied, nil
}

// update applies change to a copy of the view, and stores its record, until that succeeds or
// change reports that there is nothing to do. Only with repair may the record be a corrupt one.
func (p *replica) update(ctx context.Context, repair bool, change func(v *view, now time.Time) bool) (changed bool, err error) {
	const mostTries = 100
	for try := range mostTries {
		v := p.snapshot()
		if v.err != nil && (!repair || !errors.Is(v.err, errCorrupt)) {
			return false, v.err
		}
		now := v.readAt // which the store cannot find too early
		if try == 0 {
			now = v.now(p.s.opts.Clock.Now())
		}
		if !change(&v, now) {
			return false, nil
		}
		if applied, err := p.write(ctx, v.version, &v.record, now); applied || err != nil {
			return applied, err
		}
	}
	return false, fmt.Errorf("the guard refused %d writes in a row", mostTries)
}
