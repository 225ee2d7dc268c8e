package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/belfry-go/belfry/internal/ident"
	"github.com/belfry-go/belfry/internal/lifecycle"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// Submission is new tasks, to be stored all or none.
type Submission struct {
	Records []driver.Record
	Replace []bool    // for each record, or nil: a holder of its key that has not started takes its payload and time
	Tx      driver.Tx // or nil

	// MayReplace, if it is set, can refuse the submission before one of its records replaces a holder.
	MayReplace func(ctx context.Context, holder, r *driver.Record) error
}

// Slice returns the part of a submission from one index up to another.
func (s Submission) Slice(from, to int) Submission {
	s.Records = s.Records[from:to]
	if s.Replace != nil {
		s.Replace = s.Replace[from:to]
	}
	return s
}

// contains reports whether one of the records, whose IDs rise, has this one.
func (s Submission) contains(id driver.TaskID) bool {
	i := sort.Search(len(s.Records), func(i int) bool { return s.Records[i].ID >= id })
	return i < len(s.Records) && s.Records[i].ID == id
}

// Submit accepts and stores a submission. It returns an ID for each record, which is another than the
// record's own if a task holds its key.
func (c *Client) Submit(ctx context.Context, s Submission) ([]driver.TaskID, error) {
	now, err := c.SyncedNow(ctx)
	if err != nil {
		return nil, err
	}
	c.Accept(s.Records, now)
	if slices.Contains(s.Replace, true) {
		return c.replace(ctx, s)
	}
	ids, err := c.insert(ctx, s.Records, s.Tx)
	if err != nil {
		return nil, err
	}
	return ids, c.resubmitIfHolderEnded(ctx, s, ids)
}

// Accept gives new records consecutive IDs, and their first state.
func (c *Client) Accept(records []driver.Record, now time.Time) {
	serial, version := c.config.IDs.Serials(len(records), now), ident.NewVersion()
	for i := range records {
		r := &records[i]
		r.ID, r.Version = c.config.IDs.Stored(serial+int64(i)), version
		_ = rules.Apply(r, &rules.Command{Verb: rules.Accept}, now) // accepting cannot fail
		r.Rank = serial + int64(i)                                  // so one index of a store can serve both claims and lists
	}
}

// insert waits out any transaction that is busy with one of the keys.
func (c *Client) insert(ctx context.Context, records []driver.Record, tx driver.Tx) (ids []driver.TaskID, err error) {
	for tries := 0; ; tries++ {
		switch {
		case tx != nil:
			ids, err = tx.Insert(ctx, records, rules.InsertMarks(records))
			if err == nil {
				c.countSubmitted(records, ids)
			}
		case len(records) == 1 && tries == 0 && !c.config.InMemory:
			ids = make([]driver.TaskID, 1)
			ids[0], err = c.inserts.Do(ctx, &records[0])
		default: // a busy key is tried alone, where it holds up no others
			ids, err = c.insertAll(ctx, records)
		}
		if !errors.Is(err, driver.ErrKeyBusy) {
			return ids, blameStore(ctx, err)
		}
		if ended := BackOff(ctx, tries); ended != nil {
			return nil, lifecycle.Because(ended, err)
		}
	}
}

func (c *Client) insertBatch(ctx context.Context, records []*driver.Record) ([]driver.TaskID, error) {
	return c.insertAll(ctx, values(records))
}

func (c *Client) insertAll(ctx context.Context, records []driver.Record) ([]driver.TaskID, error) {
	marks := rules.InsertMarks(records)
	ids, err := call(ctx, c, sizeOfRecords(records), func(ctx context.Context, records []driver.Record) ([]driver.TaskID, error) {
		return c.store.Insert(ctx, records, marks)
	}, records)
	if err != nil {
		return nil, err
	}
	if len(ids) != len(records) {
		return nil, storeError{fmt.Errorf("%d IDs came back for %d records", len(ids), len(records))}
	}
	c.countSubmitted(records, ids)
	if !c.config.InMemory { // the store's own notice may be lost
		c.Announce(driver.InsertNotice(records, marks))
	}
	return ids, nil
}

func (c *Client) countSubmitted(records []driver.Record, ids []driver.TaskID) {
	for i, id := range ids {
		if id == records[i].ID {
			c.config.Telemetry.Submitted(records[i].Kind, records[i].Queue)
		}
	}
}
