package client

import (
	"context"
	"slices"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// resubmitIfHolderEnded follows an insert that found some keys held. A holder may have kept its key only
// because no scheduler had yet written that it has expired, or has lost its last attempt. Nothing would
// then run, so those records are submitted again, and ids is corrected.
func (c *Client) resubmitIfHolderEnded(ctx context.Context, s Submission, ids []driver.TaskID) error {
	var places []int
	var holderIDs []driver.TaskID
	for i, id := range ids {
		if id != s.Records[i].ID && !s.contains(id) {
			places, holderIDs = append(places, i), append(holderIDs, id)
		}
	}
	holders, err := c.getEach(ctx, s.Tx, holderIDs)
	if err != nil {
		return err
	}
	again := Submission{Tx: s.Tx}
	var againPlaces []int
	for i, place := range places {
		if rules.MayHaveLetGo(holders[i].Record, holders[i].Now) {
			again.Records, againPlaces = append(again.Records, s.Records[place]), append(againPlaces, place)
		}
	}
	if len(againPlaces) == 0 {
		return nil
	}
	newIDs, err := c.replace(ctx, again)
	for i, id := range newIDs {
		ids[againPlaces[i]] = id
	}
	return err
}

// replace stores a submission that may have to change the holders of its keys. It reads those, and then
// writes one change, which is refused if a holder has started or a key has changed hands meanwhile. So a
// debounce that races with a start either changes the arguments that run, or makes a new task.
func (c *Client) replace(ctx context.Context, s Submission) (ids []driver.TaskID, err error) {
	err = UntilDone(ctx, func() (bool, error) {
		holders, err := c.holdersOf(ctx, s)
		if err != nil {
			return false, err
		}
		expired, err := c.expireHolders(ctx, s.Tx, holders)
		if expired || err != nil {
			return false, err
		}
		if err := s.checkReplacements(ctx, holders); err != nil {
			return false, err
		}
		var change driver.Change
		change, ids = c.planReplacements(s, holders)
		return c.ApplyIn(ctx, s.Tx, &change)
	})
	if err != nil {
		return nil, err
	}
	return ids, nil
}

func (s Submission) checkReplacements(ctx context.Context, holders map[driver.Key]*driver.Record) error {
	for i, replaces := range s.Replace {
		holder := holders[keyOf(&s.Records[i])]
		if !replaces || holder == nil || s.MayReplace == nil {
			continue
		}
		if err := s.MayReplace(ctx, holder, &s.Records[i]); err != nil {
			return err
		}
	}
	return nil
}

// KeysHeld returns how many of a submission's records would make no new task, as things stand.
func (c *Client) KeysHeld(ctx context.Context, s Submission) (n int, err error) {
	holders, err := c.holdersOf(ctx, s)
	if err != nil {
		return 0, err
	}
	for i := range s.Records {
		r := &s.Records[i]
		if holders[keyOf(r)] != nil {
			n++
		} else if r.Key != "" {
			holders[keyOf(r)] = r
		}
	}
	return n, nil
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
