package postgres

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/belfry-go/belfry/workload/driver"
)

// An Apply is a few statements in one round trip, each for one kind of thing in all the changes.
// Those of conditions.go come first: they lock what they test, and add the changes that fail to the
// setting belfry.refused. Those of effects.go then leave these changes out.

// inChange is a part of a change, with the change's index in the call.
type inChange[T any] struct {
	change int32
	item   *T
}

func changeNumbers[T any](items []inChange[T]) pgtype.FlatArray[int32] {
	return column(items, func(in *inChange[T]) int32 { return in.change })
}

// fieldOf returns one field of each item.
func fieldOf[T, F any](items []inChange[T], field func(*T) F) any {
	return column(items, func(in *inChange[T]) F { return field(in.item) })
}

// gather returns the parts of one kind from all the changes.
func gather[T any](changes []driver.Change, parts func(*driver.Change) []T) []inChange[T] {
	var all []inChange[T]
	for i := range changes {
		items := parts(&changes[i])
		if all == nil && len(items) > 0 {
			all = make([]inChange[T], 0, len(changes)-i)
		}
		for j := range items {
			all = append(all, inChange[T]{int32(i), &items[j]})
		}
	}
	return all
}

// only returns the items that are wanted.
func only[T any](items []inChange[T], wanted func(inChange[T]) bool) []inChange[T] {
	var kept []inChange[T]
	for _, in := range items {
		if wanted(in) {
			kept = append(kept, in)
		}
	}
	return kept
}

// outcome is what became of a change.
type outcome uint8

const (
	applied outcome = iota
	blocked         // its conditions may hold, but another transaction has locked a row
	refused
)

// lockMode is what a condition does about a row that is locked. It ends the statement's FOR clause.
type lockMode string

const (
	skipLocked  lockMode = " SKIP LOCKED"
	waitForLock lockMode = ""
)

// application is one attempt to make some changes.
type application struct {
	changes    []driver.Change
	lock       lockMode
	statements []statement
	outcomes   []outcome // filled in as the statements run
}

func newApplication(changes []driver.Change, lock lockMode) *application {
	a := &application{changes: changes, lock: lock, outcomes: make([]outcome, len(changes))}
	writes := gather(changes, func(c *driver.Change) []driver.Write { return c.Writes })
	deletes := gather(changes, func(c *driver.Change) []driver.Delete { return c.Deletes })
	inserts := gather(changes, func(c *driver.Change) []record { return c.Inserts })
	entries := gather(changes, func(c *driver.Change) []driver.EntryWrite { return c.Entries })
	checks := gather(changes, func(c *driver.Change) []driver.EntryCheck { return c.Checks })

	a.checkEntries(entries, checks)
	a.checkFences()
	a.checkVersions(writes, deletes)
	a.checkNewIDsAndKeys(writes, inserts)

	a.writeTasks(writes)
	a.deleteTasks(deletes)
	a.insertTasks(inserts)
	a.changeLogs()
	a.writeEntries(entries, checks)
	a.changeMarks()
	return a
}

func (a *application) add(sql string, args ...any) {
	a.statements = append(a.statements, statement{sql: sql, args: args})
}

// addCheck adds a statement that ends in refuseFailed.
func (a *application) addCheck(sql string, args ...any) {
	a.statements = append(a.statements, statement{sql: sql, args: args, each: a.scanFailed})
}

const (
	// refuseFailed ends a statement that has a table named failed, of the changes that do not meet a
	// condition. It gives those changes, and those of them which would fail even if nothing were locked.
	refuseFailed = ` SELECT coalesce(string_agg(change::text, ','), ''), coalesce(string_agg(change::text, ',') FILTER (WHERE NOT blocked), ''),
		set_config('belfry.refused', concat_ws(',', nullif(current_setting('belfry.refused'), ''), string_agg(change::text, ',')), true) IS NULL
		FROM failed`

	notRefused = `change <> ALL ((SELECT string_to_array(current_setting('belfry.refused'), ','))::int4[])`
)

func (a *application) scanFailed(row pgx.Row) error {
	var failed, forGood string
	if err := row.Scan(&failed, &forGood, new(bool)); err != nil {
		return err
	}
	if err := a.noteOutcome(failed, blocked); err != nil {
		return err
	}
	return a.noteOutcome(forGood, refused)
}

func (a *application) noteOutcome(changes string, o outcome) error {
	if changes == "" {
		return nil
	}
	for text := range strings.SplitSeq(changes, ",") {
		i, err := strconv.Atoi(text)
		if err != nil {
			return err
		}
		a.outcomes[i] = max(a.outcomes[i], o)
	}
	return nil
}

func wereApplied(outcomes []outcome) []bool {
	return column(outcomes, func(o *outcome) bool { return *o == applied })
}

// Apply first passes over locked rows, so that the other changes commit without delay. Most locks are
// those of Belfry's own transactions, and gone in a moment. So the changes that met one get a second
// try, which waits a little, and only a caller's transaction outlasts that.
func (s *taskStore) Apply(ctx context.Context, changes []driver.Change) ([]bool, error) {
	if len(changes) == 0 {
		return nil, s.failure(s.db.confirm(ctx, laneOf(ctx)))
	}
	outcomes, err := s.applyOnce(ctx, changes, skipLocked)
	if sqlState(err) == lockNotAvailable {
		if slices.ContainsFunc(changes, takesKey) {
			return nil, fmt.Errorf("%w: %w", driver.ErrKeyBusy, err)
		}
		outcomes, err = s.applyInHalves(ctx, changes)
	}
	if err != nil {
		return nil, err
	}

	var indexes []int
	for i, o := range outcomes {
		if o == blocked {
			indexes = append(indexes, i)
		}
	}
	if len(indexes) > 0 {
		second, err := s.applyWaiting(ctx, column(indexes, func(i *int) driver.Change { return changes[*i] }))
		if err != nil {
			return nil, err
		}
		for j, i := range indexes {
			outcomes[i] = second[j]
		}
	}
	return wereApplied(outcomes), nil
}

func takesKey(c driver.Change) bool {
	return slices.ContainsFunc(c.Writes, func(w driver.Write) bool { return w.TakesKey }) ||
		slices.ContainsFunc(c.Inserts, func(r record) bool { return holdsKey(&r) })
}

// applyWaiting is the second try. If one lock is not freed, the others will have been by then.
func (s *taskStore) applyWaiting(ctx context.Context, changes []driver.Change) ([]outcome, error) {
	outcomes, err := s.applyOnce(ctx, changes, waitForLock)
	if sqlState(err) == lockNotAvailable {
		outcomes, err = s.applyOnce(ctx, changes, skipLocked)
	}
	if sqlState(err) == lockNotAvailable {
		return s.applyInHalves(ctx, changes)
	}
	return outcomes, err
}

// applyInHalves is for changes that have timed out together. An insert cannot pass over a row that an
// open transaction is inserting too, and the error does not say which that was.
func (s *taskStore) applyInHalves(ctx context.Context, changes []driver.Change) ([]outcome, error) {
	if len(changes) == 1 {
		return []outcome{refused}, nil
	}
	var all []outcome
	for half := range slices.Chunk(changes, (len(changes)+1)/2) {
		outcomes, err := s.applyOnce(ctx, half, skipLocked)
		if sqlState(err) == lockNotAvailable {
			outcomes, err = s.applyInHalves(ctx, half)
		}
		if err != nil {
			return nil, err
		}
		all = append(all, outcomes...)
	}
	return all, nil
}

// applyOnce makes the changes in one transaction.
func (s *taskStore) applyOnce(ctx context.Context, changes []driver.Change, lock lockMode) ([]outcome, error) {
	for tries := 1; ; tries++ {
		a := newApplication(changes, lock)
		err := s.write(ctx, slices.Concat([]statement{{sql: beImpatient}}, a.statements, []statement{{sql: confirmReads}})...)
		if sqlState(err) == uniqueViolation && tries < maxTries {
			continue // someone has taken an ID or a key since the check, which will now see that
		}
		if err == nil && slices.Contains(a.outcomes, applied) {
			s.committed(driver.ChangeNotice(changes, wereApplied(a.outcomes)), len(changes))
		}
		return a.outcomes, err
	}
}
