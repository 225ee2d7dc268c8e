package claim

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/belfry-go/belfry/internal/clocks"
	"github.com/belfry-go/belfry/internal/ident"
	"github.com/belfry-go/belfry/internal/timeorder"
)

// recordCache keeps the latest that this process has heard of one record, and changes the record by
// conditional writes. It is safe for concurrent use. Its local times are the client's steady ones.
type recordCache struct {
	client   *Client
	name     string
	listener Listener    // may be nil
	skew     clocks.Skew // for each record, since a cluster has a clock for each shard

	mu          sync.Mutex
	view        view
	oddRefusals int // writes in a row that were refused for no reason
}

type view struct {
	record  *Record // never nil
	version int64   // 0 while the guard has no record
	err     error   // why that version cannot be read; the record is then the one before
	replies uint64

	readAt        time.Time // the store's time in the latest reply
	renewalSeenAt time.Time // local
}

// takeoverAt returns when the claim may be taken from its holder: once it has expired on the
// store's clock, and a whole lease has passed without a renewal on ours. Either clock may step.
func (v *view) takeoverAt(now, local time.Time) time.Time {
	run := &v.record.Run
	return timeorder.Later(run.Expiry(), now.Add(run.lease-local.Sub(v.renewalSeenAt)))
}

// storeTime estimates what the store's clock reads at a local time.
func (c *recordCache) storeTime(local time.Time) time.Time { return local.Add(c.skew.Offset()) }

// storeNow is storeTime for the present, which cannot be earlier than a reading in the view.
func (c *recordCache) storeNow(v *view, local time.Time) time.Time {
	return timeorder.Later(c.storeTime(local), v.readAt)
}

func (c *recordCache) currentView() view {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.view
}

// request marks when a call was made.
type request struct {
	sent    time.Time
	replies uint64
}

func (c *recordCache) request() request {
	c.mu.Lock()
	defer c.mu.Unlock()
	return request{c.client.steadyNow(), c.view.replies}
}

// load brings the view up to date.
func (c *recordCache) load(ctx context.Context) error {
	req := c.request()
	reply, err := c.client.records.load(ctx, c.name)
	if err == nil {
		c.accept(req, reply, nil)
	}
	return err
}

// accept takes a reply into the view, and reports whether it is worth waking the schedule for. If
// the reply is to a write that was applied, written saves decoding it.
func (c *recordCache) accept(req request, reply Reply, written *Record) (changed bool) {
	c.mu.Lock()
	before := c.view
	changed = c.acceptLocked(req, reply, written)
	vanished := before.version != 0 && c.view.version == 0
	affectsRetry := c.view.record.affectsRetry(before.record)
	c.mu.Unlock()

	if c.listener != nil && vanished {
		c.listener.Notify(Notice{Kind: RecordVanished})
	}
	if c.listener != nil && affectsRetry { // a renewal brings such a change, so no poll finds it new
		c.listener.Wake()
	}
	return changed
}

func (c *recordCache) acceptLocked(req request, reply Reply, written *Record) (changed bool) {
	v, received := &c.view, c.client.steadyNow()
	changed = reply.Version != v.version
	if changed {
		vanished := reply.Version == 0
		record, err := written, error(nil)
		if vanished {
			record = v.record // it is made again from this
		} else if written == nil {
			record, err = Decode(reply.Data)
		}
		if v.replies != req.replies && err == nil && (vanished || record.serial < v.record.serial) {
			return false // a newer reply has overtaken this one
		}
		v.version, v.err = reply.Version, err
		if err == nil {
			if record.Run.nonce != v.record.Run.nonce || !record.Run.renewedAt.Equal(v.record.Run.renewedAt) {
				v.renewalSeenAt = received
			}
			v.record = record
		}
	}

	// A smaller error in a sleeper's idea of the store's time is not worth waking it.
	const tolerance = 10 * time.Millisecond
	offset := c.skew.Offset()
	c.skew.Observe(req.sent, received, reply.Now)
	v.readAt, v.renewalSeenAt = reply.Now.UTC(), timeorder.Earlier(v.renewalSeenAt, received)
	v.replies++
	return changed || (c.skew.Offset()-offset).Abs() > tolerance
}

// write stores r in place of the given version, and takes over r and the buffer. The store refuses it
// before now, so no time in a record is ever ahead of the store's clock, however wrong the estimate was.
func (c *recordCache) write(ctx context.Context, version int64, r *Record, buffer []byte, now time.Time) (applied bool, err error) {
	r.serial++
	r.unsaved = false
	w := Write{Name: c.name, Expect: version, Version: ident.NewVersion(), Data: r.encodeInto(buffer), NotBefore: now}
	req := c.request()
	reply, err := c.client.records.swap(ctx, w)
	if err != nil {
		return false, err
	}
	applied = reply.Version == w.Version
	if !applied {
		r = nil
	}
	c.accept(req, reply, r)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.oddRefusals++
	if reply.Version != version || reply.Now.Before(now) {
		c.oddRefusals = 0
	}
	if c.oddRefusals > 1 { // once is a store that read its clock twice
		return false, errors.New("the guard refuses a write whose conditions are met")
	}
	return applied, nil
}

// change edits a copy of the view's record, and reports whether it should be stored.
type change func(r *Record, v *view, now time.Time) (bool, error)

// update stores a change, and makes it again for as long as other writes get there first.
func (c *recordCache) update(ctx context.Context, how change) (changed bool, err error) {
	return c.repair(ctx, func(r *Record, v *view, now time.Time) (bool, error) {
		if v.err != nil {
			return false, v.err
		}
		return how(r, v, now)
	})
}

// repair is update for a change that sees to a record which cannot be read.
func (c *recordCache) repair(ctx context.Context, how change) (changed bool, err error) {
	const maxTries = 100
	for try := range maxTries {
		v := c.currentView()
		now := v.readAt // which the store cannot find too early
		if try == 0 {
			now = c.storeNow(&v, c.client.steadyNow())
		}
		r := *v.record
		if wanted, err := how(&r, &v, now); !wanted || err != nil {
			return false, err
		}
		if applied, err := c.write(ctx, v.version, &r, r.newBuffer(), now); applied || err != nil {
			return applied, err
		}
	}
	return false, fmt.Errorf("the guard refused %d writes in a row", maxTries)
}
