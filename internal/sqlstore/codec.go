// Package sqlstore holds what the SQL stores of tasks have in common.
package sqlstore

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/belfry-go/belfry/workload/driver"
)

// ID returns the bytes that a stored task's ID spells.
func ID(id driver.TaskID) (b [16]byte) {
	_, _ = hex.Decode(b[:], []byte(id)) // the scheduler passes no other kind of ID to a store
	return b
}

// TaskID is the inverse of ID. No bytes make the empty ID.
func TaskID(b []byte) driver.TaskID { return driver.TaskID(hex.EncodeToString(b)) }

// Codec converts the records of one batch. Neighbours mostly have the same spec and names, so it
// converts those once and lets the records share them.
type Codec struct {
	spec               *driver.Spec
	data               []byte
	kind, queue, owner string
}

// Spec returns a record's spec as JSON.
func (c *Codec) Spec(r *driver.Record) []byte {
	if r.Spec != c.spec {
		c.spec = r.Spec
		c.data, _ = json.Marshal(r.Spec) // numbers and strings
	}
	return c.data
}

// Raw is the columns of a row that are not scanned straight into its record.
type Raw struct{ ID, Kind, Queue, Owner, Key, Partition, Parent, Spec, Notes []byte }

// Decode fills r in, and keeps none of raw. JSON that was damaged in the database shows among the
// task's errors, so that it does not fail the other records of its batch.
func (c *Codec) Decode(r *driver.Record, raw *Raw) {
	r.ID, r.Parent = TaskID(raw.ID), TaskID(raw.Parent)
	r.Key, r.Partition = string(raw.Key), string(raw.Partition)
	r.Kind, r.Queue, r.Owner = share(&c.kind, raw.Kind), share(&c.queue, raw.Queue), share(&c.owner, raw.Owner)
	var specErr, notesErr error
	r.Spec, specErr = c.decodeSpec(raw.Spec)
	r.Notes, notesErr = decodeNotes(raw.Notes)
	if err := cmp.Or(specErr, notesErr); err != nil {
		r.Notes = cmp.Or(r.Notes, new(driver.Notes))
		e := driver.AttemptError{Message: fmt.Sprint("the stored spec or notes do not decode: ", err)}
		if !slices.Contains(r.Notes.Errors, e) {
			r.Notes.Errors = append(r.Notes.Errors, e)
		}
	}
}

func (c *Codec) decodeSpec(data []byte) (*driver.Spec, error) {
	if c.spec != nil && bytes.Equal(data, c.data) {
		return c.spec, nil
	}
	spec := new(driver.Spec)
	if err := json.Unmarshal(data, spec); err != nil {
		return &driver.Spec{AtMostOnce: true, MaxAttempts: 1}, err // the safer guess
	}
	c.spec, c.data = spec, bytes.Clone(data)
	return spec, nil
}

func share(last *string, text []byte) string {
	if *last != string(text) {
		*last = string(text)
	}
	return *last
}
