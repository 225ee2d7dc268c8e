// Package sqltask holds what the SQL stores of tasks have in common.
package sqltask

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/belfry-go/belfry/workload"
)

// ID returns the bytes that a stored task's ID spells.
func ID(id workload.TaskID) (b [16]byte) {
	_, _ = hex.Decode(b[:], []byte(id)) // the scheduler passes no other kind of ID to a store
	return b
}

// TaskID is the inverse of ID.
func TaskID(b []byte) workload.TaskID { return workload.TaskID(hex.EncodeToString(b)) }

// Key returns a record's key, or nil if it has none.
func Key(r *workload.Record) []byte {
	if r.Key == "" {
		return nil
	}
	return []byte(r.Key)
}

// Notes returns a record's notes as JSON, or nil if it has none.
func Notes(r *workload.Record) []byte {
	if r.Notes == nil {
		return nil
	}
	data, _ := json.Marshal(r.Notes) // its progress is never NaN
	return data
}

// Codec converts the records of one batch. Neighbours mostly have the same spec and names, so it
// converts those once and lets the records share them.
type Codec struct {
	spec               *workload.Spec
	data               []byte
	kind, queue, owner string
}

// Spec returns a record's spec as JSON.
func (c *Codec) Spec(r *workload.Record) []byte {
	if r.Spec != c.spec {
		c.spec = r.Spec
		c.data, _ = json.Marshal(r.Spec) // numbers and strings
	}
	return c.data
}

// Raw is the columns of a row that are not scanned straight into its record.
type Raw struct{ ID, Kind, Queue, Owner, Key, Spec, Notes []byte }

// Decode fills r in, and keeps none of raw. JSON that was damaged in the database shows among the
// task's errors, so that it does not fail the other records of its batch.
func (c *Codec) Decode(r *workload.Record, raw *Raw) {
	r.ID, r.Key, r.Notes = TaskID(raw.ID), string(raw.Key), nil
	r.Kind, r.Queue, r.Owner = share(&c.kind, raw.Kind), share(&c.queue, raw.Queue), share(&c.owner, raw.Owner)
	var specErr, notesErr error
	if c.spec == nil || !bytes.Equal(raw.Spec, c.data) {
		c.spec, c.data = new(workload.Spec), bytes.Clone(raw.Spec)
		specErr = json.Unmarshal(raw.Spec, c.spec)
	}
	if r.Spec = c.spec; raw.Notes != nil {
		r.Notes = new(workload.Notes)
		notesErr = json.Unmarshal(raw.Notes, r.Notes)
	}
	if specErr != nil {
		r.Spec, c.spec = &workload.Spec{AtMostOnce: true, MaxAttempts: 1}, nil // the safer guess
	}
	if err := cmp.Or(specErr, notesErr); err != nil {
		r.Notes = cmp.Or(r.Notes, new(workload.Notes))
		e := workload.AttemptError{Message: fmt.Sprint("the stored spec or notes do not decode: ", err)}
		if !slices.Contains(r.Notes.Errors, e) {
			r.Notes.Errors = append(r.Notes.Errors, e)
		}
	}
}

func share(last *string, text []byte) string {
	if *last != string(text) {
		*last = string(text)
	}
	return *last
}

// Parts fills in the select list of a query that has {payload}, {checkpoint} and {result} in it,
// with payload as the expression for the first, and NULL for those that are not wanted.
func Parts(query, payload string, parts workload.Parts) string {
	column := func(part workload.Parts, name string) string {
		if parts&part == 0 {
			return "NULL"
		}
		return name
	}
	query = strings.ReplaceAll(query, "{payload}", column(workload.WithPayload, payload))
	query = strings.ReplaceAll(query, "{checkpoint}", column(workload.WithCheckpoint, "checkpoint"))
	return strings.ReplaceAll(query, "{result}", column(workload.WithResult, "result"))
}
