package postgres

import (
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/belfry-go/belfry/workload/driver"
)

// A claim and a completion each write a task's whole row anew. A payload of middling size would be most
// of that, so an insert puts it in belfry_task_payloads, and leaves its length in payload_size. The server
// keeps a large one apart by itself. A write that replaces a payload puts the new one in the row.
const (
	minPayloadApart = 400
	maxPayloadApart = driver.SmallBytes

	payloadOfRow = `CASE WHEN payload IS NULL AND payload_size IS NOT NULL
		THEN (SELECT data FROM {schema}.belfry_task_payloads WHERE task = id) ELSE payload END`
)

func hasPayloadApart(r *record) bool {
	return len(r.Payload) >= minPayloadApart && len(r.Payload) <= maxPayloadApart
}

func payloadInRow(r *record) []byte {
	if hasPayloadApart(r) {
		return nil
	}
	return r.Payload
}

func sizeOfPayloadApart(r *record) pgtype.Int4 {
	return pgtype.Int4{Int32: int32(len(r.Payload)), Valid: hasPayloadApart(r)}
}

// payloadRows returns the columns of belfry_task_payloads for the records.
func payloadRows(records []*record) (tasks pgtype.FlatArray[pgtype.UUID], payloads pgtype.FlatArray[[]byte]) {
	for _, r := range records {
		if hasPayloadApart(r) {
			tasks, payloads = append(tasks, uuid(r.ID)), append(payloads, r.Payload)
		}
	}
	return tasks, payloads
}
