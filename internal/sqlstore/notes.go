package sqlstore

import (
	"github.com/belfry-go/belfry/internal/laterfields"
	"github.com/belfry-go/belfry/workload/driver"
)

// Notes returns a record's notes as JSON, or nil if it has none.
func Notes(r *driver.Record) []byte {
	if r.Notes == nil {
		return nil
	}
	data, _ := laterfields.Encode(r.Notes, r.Notes.Unknown) // its progress is never NaN
	return data
}

func decodeNotes(data []byte) (notes *driver.Notes, err error) {
	if data == nil {
		return nil, nil
	}
	notes = new(driver.Notes)
	notes.Unknown, err = laterfields.Decode(data, notes)
	return notes, err
}
