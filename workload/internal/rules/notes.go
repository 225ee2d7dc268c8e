package rules

import (
	"slices"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

// maxErrors is how many errors a task keeps.
const maxErrors = 10

func addError(r *driver.Record, f *Failure, now time.Time) {
	e := f.AttemptError
	e.Attempt, e.At = r.Attempt, now
	editNotes(r, func(n *driver.Notes) { n.Errors = newest(append(slices.Clip(n.Errors), e)) })
}

func newest(errs []driver.AttemptError) []driver.AttemptError {
	return errs[max(len(errs)-maxErrors, 0):]
}

// editNotes edits a copy, since other records may share the notes.
func editNotes(r *driver.Record, edit func(*driver.Notes)) {
	var notes driver.Notes
	if r.Notes != nil {
		notes = *r.Notes
	}
	edit(&notes)
	r.Notes = &notes
}
