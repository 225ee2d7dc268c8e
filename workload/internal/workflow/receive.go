package workflow

import (
	"context"
	"fmt"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// Receive has the next signal of a name decoded, and reports false if the timeout came first.
func (r *Run) Receive(ctx context.Context, name string, timeout time.Duration, decode Decoder) (ok bool, err error) {
	c, err := r.begin(ctx, TypeSignal, name)
	if err != nil {
		return false, err
	}
	defer c.end()
	if c.earlier.isFinal() {
		if c.earlier.TimedOut {
			return false, nil
		}
		err := c.replay(c.earlier, decode)
		return err == nil, err
	}
	if err := c.checkContext(ctx); err != nil {
		return false, err
	}

	e := c.entry()
	if undecoded := c.undecodedSignal(); undecoded != nil && decode(c.describeValue, undecoded.Value) == nil {
		e.Key, e.Value = undecoded.UndecodedKey, undecoded.Value
		err := r.checkFitsInJournal("a signal", e.Value)
		if err == nil {
			err = r.record(e)
		}
		return err == nil, err
	}
	hasBegun := c.earlier != nil && c.earlier.Open
	if hasBegun {
		e.Until = c.earlier.Until
	} else if timeout > 0 {
		e.Until = c.startedAt.Add(timeout)
	}
	// The time is read before the inbox, so a signal that was there at the timeout is never passed over.
	isOver := timeout < 0 && !hasBegun || r.isPast(e.Until)
	next, err := c.nextSignal(!isOver)
	switch {
	case err != nil:
		return false, r.fail(err)
	case next != nil && (e.Until.IsZero() || !next.At.After(e.Until)):
		err := c.consume(ctx, e, next, decode)
		return err == nil, err
	case next != nil || isOver: // a signal that came too late is left for the next call
		e.TimedOut = true
		return false, r.record(e)
	case hasBegun:
		return false, c.suspend(nil, wakers{until: e.Until, signal: name})
	}
	e.Open = true
	return false, c.suspend(e, wakers{until: e.Until, signal: name})
}

// undecodedSignal returns the entry with the signal that this call could not decode before a Retry, or nil.
func (c *call) undecodedSignal() *Entry {
	e := c.journal.earlier.calls[c.callID]
	if e == nil || !e.Retried || len(e.Value) == 0 {
		return nil
	}
	return e
}

func (c *call) describeValue() string { return fmt.Sprintf("the value of %v", c.callID) }

// consume records the receipt of a signal, and takes it out of the inbox in the same write.
//
// A value that does not decode is left there, since a newer release may take the next attempt. On the last
// attempt it is recorded as a failure, which keeps the value for a Retry to try once more. To leave it in the
// inbox even then would let one bad value block all later signals for good.
func (c *call) consume(ctx context.Context, e *Entry, s *signal, decode Decoder) error {
	if err := c.checkFitsInJournal("a signal", s.value); err != nil {
		return err
	}
	e.Key, e.Value = s.key, s.value
	if err := decode(c.describeValue, s.value); err != nil {
		if records, err := c.shouldRecordError(ctx, err); !records {
			return err
		}
		e.Failed, e.Error = true, err.Error()
		e.Key, e.UndecodedKey = nil, s.key
	}
	if err := c.record(e, s.LogKey); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.journal.inboxes[c.name] = c.journal.inboxes[c.name][1:]
	return e.err()
}

// A workflow that has just received a signal is likely to be in a conversation. To suspend, wake and replay
// it takes a dozen calls to the store, and more the longer it has gone on. So it keeps its slot for about as
// long as those calls would take, in case the answer comes sooner.
const (
	conversationGap = time.Second
	lingerReads     = 50
	minLinger       = 20 * time.Millisecond // some of those calls are commits, however quick a read is
	maxLinger       = 100 * time.Millisecond
)

// nextSignal returns the first signal in the inbox, or nil.
func (c *call) nextSignal(mayLinger bool) (*signal, error) {
	c.mu.Lock()
	inConversation := c.now().Sub(c.journal.receivedAt) < conversationGap
	c.mu.Unlock()
	if !mayLinger || !inConversation {
		return c.firstInInbox()
	}

	changed, stopWatching := c.waits.Changes(c.lease.ID())
	defer stopWatching()
	began := c.now()
	next, err := c.firstInInbox()
	readTook := c.now().Sub(began)
	if next != nil || err != nil || readTook <= 0 || c.client.IsInMemory() {
		return next, err
	}
	timer := time.NewTimer(min(max(lingerReads*readTook, minLinger), maxLinger))
	defer timer.Stop()
	for next == nil && err == nil {
		select {
		case <-changed:
			next, err = c.firstInInbox()
		case <-timer.C:
			return nil, nil
		case <-c.stepsCtx.Done():
			return nil, nil
		}
	}
	return next, err
}

// firstInInbox drops the signals that repeat the key of one that was received, and returns the next, or nil.
// It always reads from the start of the inbox, since senders may commit out of order.
func (c *call) firstInInbox() (*signal, error) {
	for {
		next, repeats := c.firstReadAhead()
		if len(repeats) > 0 {
			if err := c.writer.commit(driver.Change{Removes: repeats}); err != nil {
				return nil, err
			}
		}
		if next != nil {
			return next, nil
		}
		inbox, err := c.readAhead()
		if err != nil || len(inbox) == 0 {
			return nil, err
		}
		c.mu.Lock()
		put(&c.journal.inboxes, c.name, inbox)
		c.mu.Unlock()
	}
}

func (c *call) firstReadAhead() (next *signal, repeats []driver.LogKey) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for inbox := c.journal.inboxes[c.name]; len(inbox) > 0; inbox = inbox[1:] {
		if !c.journal.hasReceived(signalKey{c.name, string(inbox[0].key)}) {
			return &inbox[0], repeats
		}
		repeats = append(repeats, inbox[0].LogKey)
		c.journal.inboxes[c.name] = inbox[1:]
	}
	return nil, repeats
}

func (c *call) readAhead() (inbox []signal, err error) {
	var page driver.LogPage
	err = c.lease.KeepTrying(func(ctx context.Context) (err error) {
		page, err = c.client.Log(ctx, driver.LogQuery{Task: c.lease.ID(), Log: rules.SignalLog(c.name), Limit: 100, MaxBytes: 64 << 10})
		return err
	})
	for _, item := range page.Items {
		inbox = append(inbox, decodeSignal(item))
	}
	return inbox, err
}
