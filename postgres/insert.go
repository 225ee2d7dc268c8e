package postgres

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/belfry-go/belfry/internal/sqlstore"
	"github.com/belfry-go/belfry/workload/driver"
)

// insertion is one call of Insert.
type insertion struct {
	records []*record // those still to be inserted
	marks   []driver.Mark
	markID  int64 // of the first of those, once it has been inserted

	// A key is sent only with the first record that has it.
	keyed   []*record
	holders map[driver.Key]driver.TaskID
	all     []record
}

func newInsertion(all []record, marks []driver.Mark) *insertion {
	in := &insertion{all: all, marks: marks, records: make([]*record, 0, len(all))}
	for i := range all {
		r := &all[i]
		if holdsKey(r) {
			if in.holders == nil {
				in.holders = make(map[driver.Key]driver.TaskID, len(all)-i)
			}
			if in.holders[keyOf(r)] != "" {
				continue
			}
			in.holders[keyOf(r)] = r.ID
			in.keyed = append(in.keyed, r)
		}
		in.records = append(in.records, r)
	}
	return in
}

func keyOf(r *record) driver.Key { return driver.Key{Kind: r.Kind, Key: r.Key} }

// result returns an ID for each record of the call.
func (in *insertion) result() []driver.TaskID {
	return column(in.all, func(r *record) driver.TaskID {
		if holdsKey(r) {
			return in.holders[keyOf(r)]
		}
		return r.ID
	})
}

// statements returns those that insert the records and the marks.
func (in *insertion) statements() []statement {
	var statements []statement
	for part := range chunks(in.records, func(r **record) int { return sizeOfParts(*r) }) {
		statements = append(statements, insertBatch(part, nil))
	}
	if len(in.marks) > 0 {
		marks := column(in.marks, func(m *driver.Mark) inChange[driver.Mark] { return inChange[driver.Mark]{change: -1, item: m} })
		add := addMarks(marks)
		add.each = scanInto(&in.markID)
		statements = append(statements, add)
	}
	return statements
}

// notice returns that of the call, which had the given marks.
func (in *insertion) notice(marks []driver.Mark) driver.Notice {
	n := driver.InsertNotice(in.all, marks)
	if len(marks) == 1 && in.markID != 0 {
		n.OnlyMark = driver.Mark{ID: in.markID, Data: marks[0].Data}
	}
	return n
}

const (
	holderOfKey = `SELECT id FROM {schema}.belfry_tasks WHERE kind = wanted.kind AND key = wanted.key`

	// lockedHolderOfKey keeps a holder that has not started from being claimed.
	lockedHolderOfKey = `SELECT * FROM (` + holderOfKey + ` AND started_at IS NULL AND id <> wanted.task FOR NO KEY UPDATE) unstarted
		UNION ALL ` + holderOfKey + ` AND (started_at IS NOT NULL OR id = wanted.task)`

	// A holder can give its key up just after it has kept a record out. The records must be inserted all
	// or none, and the one way for a statement to abort its transaction is an error.
	failWithoutHolder = `('a key was freed meanwhile, so Belfry tries again' || left(i::text, 0))::uuid`
	invalidText       = "22P02"

	uniqueViolation = "23505"
)

// selectOtherHolders gives 20 bytes for each key whose record was left out: the key's number and its
// holder's ID, or ifNone if it has no holder any more.
func selectOtherHolders(holder, ifNone string) string {
	return `SELECT string_agg(int4send(i::int4) || uuid_send(coalesce(holder.id, ` + ifNone + `)), '') AS holders
		FROM (SELECT * FROM unnest($1::text[], $2::bytea[], $3::uuid[]) WITH ORDINALITY AS k (kind, key, task, i)
			WHERE $4::bool OR current_setting('belfry.refused') <> '' ORDER BY kind COLLATE "C", key) wanted
		LEFT JOIN LATERAL (` + holder + ` LIMIT 1) holder ON true WHERE holder.id IS DISTINCT FROM task`
}

var (
	selectHoldersOrFail = selectOtherHolders(holderOfKey, failWithoutHolder)
	selectLockedHolders = selectOtherHolders(lockedHolderOfKey, lowestID)
)

// findHolders returns a statement that runs one of the two above, and scans its answer into found.
// Unless some record is known to have been left out, it goes by belfry.refused.
func (in *insertion) findHolders(sql string, knownLeftOut bool, found *[]byte) statement {
	return statement{sql: sql, each: scanInto(found), args: []any{
		column(in.keyed, func(r **record) string { return (*r).Kind }),
		column(in.keyed, func(r **record) []byte { return heldKey(*r) }),
		column(in.keyed, func(r **record) pgtype.UUID { return uuid((*r).ID) }),
		knownLeftOut,
	}}
}

// noteHolders takes in what findHolders found. Only the records whose keys had no holder any more
// are then still to be inserted.
func (in *insertion) noteHolders(found []byte) {
	var again []*record
	for pair := range slices.Chunk(found, 20) {
		r, holder := in.keyed[binary.BigEndian.Uint32(pair)-1], pair[4:]
		if [16]byte(holder) == [16]byte{} {
			again = append(again, r)
		} else {
			in.holders[keyOf(r)] = sqlstore.TaskID(holder)
		}
	}
	in.records, in.keyed, in.marks = again, again, nil
}

// maxTries bounds the repeats of a write that loses a race, each of which needs another transaction to
// commit between two of its statements.
const maxTries = 20

var errKeysKeepChanging = errors.New("the holder of a key cannot be found: it keeps changing, or row-level security hides it")

func (s *taskStore) Insert(ctx context.Context, records []record, marks []driver.Mark) ([]driver.TaskID, error) {
	in := newInsertion(records, marks)
	for range maxTries {
		err := s.insertOnce(ctx, in)
		switch sqlState(err) {
		case invalidText:
			continue
		case uniqueViolation:
			err = s.leaveOutExisting(ctx, in, err)
			if err == nil {
				continue
			}
		case lockNotAvailable:
			err = fmt.Errorf("%w: %w", driver.ErrKeyBusy, err)
		}
		if err != nil {
			return nil, err
		}
		s.committed(in.notice(marks), len(records))
		return in.result(), nil
	}
	return nil, wrap(errKeysKeepChanging)
}

// maxRepliedHolders is how many holders surely fit in a socket's buffers. A process that froze with a
// longer reply unread would keep its transaction open, so such a reply is sent after the commit.
const maxRepliedHolders = 2000

func (s *taskStore) insertOnce(ctx context.Context, in *insertion) error {
	if len(in.keyed) == 0 {
		if worthCopying(in.records) {
			return s.copyIn(ctx, in)
		}
		statements := in.statements()
		if len(statements) == 0 {
			statements = []statement{{sql: confirmReads}}
		}
		return s.write(ctx, statements...)
	}

	var found []byte
	holders := in.findHolders(selectHoldersOrFail, false, &found)
	var err error
	if len(in.keyed) <= maxRepliedHolders {
		err = s.write(ctx, in.statementsWith(holders)...)
	} else {
		holders.sql = `SELECT set_config('belfry.holders', coalesce(encode(holders, 'hex'), ''), false) IS NULL FROM (` + holders.sql + `) found`
		holders.each = nil
		var b pgx.Batch
		s.queueWrite(&b, in.statementsWith(holders)...)
		s.queue(&b,
			statement{sql: `SELECT decode(current_setting('belfry.holders'), 'hex')`, each: scanInto(&found)},
			statement{sql: `SELECT set_config('belfry.holders', '', false)`})
		err = s.send(ctx, &b)
	}
	if err == nil {
		in.noteHolders(found)
	}
	return err
}

// statementsWith returns all the statements of a transaction that inserts records with keys.
func (in *insertion) statementsWith(holders statement) []statement {
	return slices.Concat([]statement{{sql: beImpatient}}, in.statements(), []statement{holders, {sql: confirmReads}})
}

// leaveOutExisting makes an insert that is repeated after a lost reply succeed. It returns violation
// if that was not the cause.
func (s *taskStore) leaveOutExisting(ctx context.Context, in *insertion, violation error) error {
	stored, _, err := s.Get(ctx, column(in.records, func(r **record) driver.TaskID { return (*r).ID }), 0)
	if err != nil {
		return err
	}
	exists := map[driver.TaskID]bool{}
	for i := range stored {
		exists[stored[i].ID] = true
	}
	before := len(in.records)
	in.records = slices.DeleteFunc(in.records, func(r *record) bool { return exists[r.ID] })
	in.keyed = slices.DeleteFunc(in.keyed, func(r *record) bool { return exists[r.ID] })
	if len(in.records) == before {
		return violation
	}
	return nil
}
