package postgres

import (
	"slices"

	"github.com/belfry-go/belfry/internal/sqlstore"
)

// A sharing is some fields in which the records of a batch seldom differ. A statement then takes one value for
// each, in the place of an array. That goes for all of the fields or none, so that there are few texts to prepare.
type sharing struct {
	fields fieldSet
	alike  func(a, b *record) bool
}

var newTasksShare = sharing{
	fields: fieldsNamed("kind", "queue", "priority", "spec", "state", "reason", "ready", "format", "listed_by_rank", "key_until_claim"),
	alike: func(a, b *record) bool {
		return a.Group() == b.Group() && a.Priority == b.Priority && a.Spec == b.Spec && a.Format == b.Format &&
			a.KeyHold == b.KeyHold && listedByRank(a) == listedByRank(b)
	},
}

const ofAnOutcome = sqlstore.FieldVersion | sqlstore.FieldState | sqlstore.FieldKeep | sqlstore.FieldFinishedAt | sqlstore.FieldPruneAt

var outcomesShare = sharing{
	fields: fieldsFrom(ofAnOutcome),
	alike:  func(a, b *record) bool { return sqlstore.Differences(a, b)&ofAnOutcome == 0 },
}

// among returns the fields if the records are alike in them, and otherwise none.
func (s sharing) among(records []*record) fieldSet {
	if slices.ContainsFunc(records[1:], func(r *record) bool { return !s.alike(records[0], r) }) {
		return 0
	}
	return s.fields
}
