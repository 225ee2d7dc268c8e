package sqlstore

import (
	"bytes"
	"encoding/json"
	"maps"

	"github.com/belfry-go/belfry/workload/driver"
)

// Notes returns a record's notes as JSON, or nil if it has none.
func Notes(r *driver.Record) []byte {
	if r.Notes == nil {
		return nil
	}
	data, _ := json.Marshal(r.Notes) // its progress is never NaN
	if len(r.Notes.Unknown) == 0 {
		return data
	}
	members := maps.Clone(r.Notes.Unknown)
	_ = json.Unmarshal(data, &members) // it was encoded just now
	data, _ = json.Marshal(members)
	return data
}

// decodeNotes keeps the members that a later release has added, so that writing the record back does
// not lose them.
func decodeNotes(data []byte) (*driver.Notes, error) {
	if data == nil {
		return nil, nil
	}
	notes := new(driver.Notes)
	strict := json.NewDecoder(bytes.NewReader(data))
	strict.DisallowUnknownFields()
	if strict.Decode(notes) == nil {
		return notes, nil
	}
	if err := json.Unmarshal(data, notes); err != nil {
		return notes, err
	}
	var all, known map[string]json.RawMessage
	_ = json.Unmarshal(data, &all) // it has just decoded as an object
	encoded, _ := json.Marshal(notes)
	_ = json.Unmarshal(encoded, &known)
	maps.DeleteFunc(all, func(name string, _ json.RawMessage) bool { return known[name] != nil })
	notes.Unknown = all
	return notes, nil
}
