package client

import (
	"context"
	"slices"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// outliveHolders submits again the records whose keys were held only because no scheduler has yet
// written that the holder has expired, or has lost its last attempt. Otherwise nothing would run.
func (c *Client) outliveHolders(ctx context.Context, s Submission, ids []driver.TaskID) error {
	var left []driver.Record
	var places []int
	for i, id := range ids {
		if id != s.Records[i].ID {
			left, places = append(left, s.Records[i]), append(places, i)
		}
	}
	if len(left) == 0 {
		return nil
	}
	if len(left) == 1 && s.Tx == nil { // this read shares a round trip with others
		holder, err := c.Get(ctx, ids[places[0]])
		if err == nil && !rules.IsDue(holder.Record, holder.Now) {
			return nil
		}
	}
	holders, err := c.holdersOf(ctx, Submission{Records: left, Tx: s.Tx})
	if err != nil {
		return err
	}
	for i, place := range places {
		// A holder that is gone has finished or started since, and so has run after this submission began.
		holder := holders[keyOf(&left[i])]
		if holder == nil || !rules.IsDue(holder, c.Now()) {
			continue
		}
		again, err := c.replace(ctx, Submission{Records: left[i : i+1], Tx: s.Tx})
		if err != nil {
			return err
		}
		ids[place] = again[0]
	}
	return nil
}

// replace stores a submission that may have to change the holders of its keys. It reads those, and then
// writes one change, which is refused if a holder has started or a key has changed hands meanwhile. So a
// debounce that races with a start either changes the arguments that run, or makes a new task.
func (c *Client) replace(ctx context.Context, s Submission) ([]driver.TaskID, error) {
	for tries := 0; ; tries++ {
		if err := Pause(ctx, tries); err != nil {
			return nil, err
		}
		holders, err := c.holdersOf(ctx, s)
		if err != nil {
			return nil, err
		}
		expired, err := c.expireHolders(ctx, s.Tx, holders)
		if err != nil {
			return nil, err
		}
		if expired {
			continue
		}
		change, ids := c.planReplacements(s, holders)
		if applied, err := c.ApplyIn(ctx, s.Tx, &change); applied || err != nil {
			return ids, err
		}
	}
}

// KeysHeld returns how many of a submission's records would make no new task, as things stand.
func (c *Client) KeysHeld(ctx context.Context, s Submission) (n int, err error) {
	holders, err := c.holdersOf(ctx, s)
	for i := range s.Records {
		if holders[keyOf(&s.Records[i])] != nil {
			n++
		}
	}
	return n, err
}

// holdersOf returns the tasks that hold the submission's keys.
func (c *Client) holdersOf(ctx context.Context, s Submission) (map[driver.Key]*driver.Record, error) {
	var keys []driver.Key
	for i := range s.Records {
		if s.Records[i].Key != "" {
			keys = append(keys, keyOf(&s.Records[i]))
		}
	}
	read := c.Holders
	if s.Tx != nil {
		read = s.Tx.Holders
	}
	holders := map[driver.Key]*driver.Record{}
	for part := range slices.Chunk(keys, BatchSize) {
		records, err := read(ctx, part)
		if err != nil {
			return nil, blameStore(ctx, err)
		}
		for i := range records {
			if records[i].State != 0 {
				holders[part[i]] = &records[i]
			}
		}
	}
	return holders, nil
}

// expireHolders writes the passing of time to any holder that loses its key by it, and reports whether
// there was one.
func (c *Client) expireHolders(ctx context.Context, tx driver.Tx, holders map[driver.Key]*driver.Record) (found bool, err error) {
	now := c.Now()
	for _, holder := range holders {
		if !rules.IsDue(holder, now) {
			continue
		}
		change, err := c.ProposeCurrent(ctx, Reading{holder, now}, &rules.Command{Verb: rules.Tick})
		if err != nil {
			return false, err
		}
		if change.Writes[0].KeyHold != driver.KeyFree {
			continue
		}
		if _, err := c.ApplyIn(ctx, tx, &change); err != nil {
			return false, err
		}
		found = true
	}
	return found, nil
}

// planReplacements returns the change that stores a submission, given its keys' holders, and the IDs.
func (c *Client) planReplacements(s Submission, holders map[driver.Key]*driver.Record) (driver.Change, []driver.TaskID) {
	var change driver.Change
	ids := make([]driver.TaskID, len(s.Records))
	inserted := map[driver.Key]int{}            // where in change.Inserts
	replaced := map[driver.Key]*driver.Record{} // the last record that asked to replace each holder
	for i := range s.Records {
		r := &s.Records[i]
		key, replaces := keyOf(r), s.Replace != nil && s.Replace[i]
		place, isInserted := inserted[key]
		switch {
		case holders[key] != nil:
			ids[i] = holders[key].ID
			if replaces {
				replaced[key] = r
			}
		case isInserted && r.Key != "":
			ids[i] = change.Inserts[place].ID
			if replaces {
				_ = rules.Apply(&change.Inserts[place], replaceWith(r), r.CreatedAt) // it has not started
				change.Inserts[place].Rank = r.Rank
			}
		default:
			ids[i], inserted[key] = r.ID, len(change.Inserts)
			change.Inserts = append(change.Inserts, *r)
		}
	}
	change.Marks = rules.InsertMarks(change.Inserts)
	for key, holder := range holders {
		Merge(&change, c.planReplacement(holder, replaced[key], s.Tx != nil))
	}
	return change, ids
}

// planReplacement returns what happens to a key's holder when r, which may be nil, replaces it.
func (c *Client) planReplacement(holder, r *driver.Record, inTx bool) driver.Change {
	var command *rules.Command
	switch {
	case r != nil:
		command = replaceWith(r)
	case inTx:
		// This changes nothing, but its lock keeps the holder from being claimed before the transaction's
		// own data can be seen.
		command = &rules.Command{Verb: rules.Replace, At: holder.RunAt}
	default:
		return driver.Change{}
	}
	change, _ := c.Propose(holder, command, c.Now()) // which is empty if the holder has started
	return change
}

func replaceWith(r *driver.Record) *rules.Command {
	return &rules.Command{Verb: rules.Replace, Data: r.Payload, At: r.RunAt}
}
