package postgres_test

import (
	"database/sql"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"
	"golang.org/x/sync/errgroup"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/postgres"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

func mark(t *testing.T, db *postgres.DB, pool *pgxpool.Pool, run belfry.ScheduledRun) (first bool, err error) {
	err = pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error {
		first, err = db.MarkRun(t.Context(), tx, run)
		return err
	})
	return first, err
}

func TestMarkRun(t *testing.T) {
	pool := newPool(t, bouncerURL(t)+"&default_query_exec_mode=exec")
	db := openDB(t, pool, postgres.Options{Schema: newName()})
	for _, c := range []struct {
		what  string
		run   belfry.ScheduledRun
		first bool
		err   error
	}{
		{"first", belfry.ScheduledRun{Name: "a", DueAt: noon, Token: 10}, true, nil},
		{"retry", belfry.ScheduledRun{Name: "a", DueAt: noon, Token: 10}, false, nil},
		{"recovery", belfry.ScheduledRun{Name: "a", DueAt: noon.Local(), Token: 11}, false, nil},
		{"thawed holder", belfry.ScheduledRun{Name: "a", DueAt: noon, Token: 10}, false, postgres.ErrStaleToken},
		{"manual", belfry.ScheduledRun{Name: "a", DueAt: noon, Manual: true, Token: 12}, true, nil},
		{"stale and unmarked", belfry.ScheduledRun{Name: "a", DueAt: noon.Add(1), Token: 11}, false, postgres.ErrStaleToken},
		{"a nanosecond later", belfry.ScheduledRun{Name: "a", DueAt: noon.Add(1), Token: 13}, true, nil},
		{"granted again by a guard that lost data", belfry.ScheduledRun{Name: "a", DueAt: noon, Token: 14}, false, nil},
		{"a backfill", belfry.ScheduledRun{Name: "a", DueAt: noon, Manual: true, Backfill: "x", Token: 15}, true, nil},
		{"its recovery", belfry.ScheduledRun{Name: "a", DueAt: noon, Manual: true, Backfill: "x", Token: 16}, false, nil},
		{"another backfill", belfry.ScheduledRun{Name: "a", DueAt: noon, Manual: true, Backfill: "y", Token: 17}, true, nil},
		{"a stale backfill", belfry.ScheduledRun{Name: "a", DueAt: noon, Manual: true, Backfill: "z", Token: 16}, false, postgres.ErrStaleToken},
		{"another schedule", belfry.ScheduledRun{Name: `it's {"é"}?`, DueAt: noon, Token: 1}, true, nil},
	} {
		if first, err := mark(t, db, pool, c.run); first != c.first || !errors.Is(err, c.err) {
			t.Errorf("%s: got %v, %v, want %v, %v", c.what, first, err, c.first, c.err)
		}
	}
	_, err := mark(t, db, pool, belfry.ScheduledRun{Name: "a", DueAt: noon})
	wantError(t, err, "Exclusive")
}

func TestMarkRunSQLFollowsItsTransaction(t *testing.T) {
	db := openDB(t, newPool(t, serverURL(t)), postgres.Options{Schema: newName()})
	app, err := sql.Open("pgx", serverURL(t))
	check(t, err)
	defer app.Close()
	for i, c := range []struct {
		first bool
		end   func(*sql.Tx) error
	}{{true, (*sql.Tx).Rollback}, {true, (*sql.Tx).Commit}, {false, (*sql.Tx).Commit}} {
		tx, err := app.Begin()
		check(t, err)
		first, err := db.MarkRunSQL(t.Context(), tx, belfry.ScheduledRun{Name: "a", DueAt: noon, Token: 1})
		check(t, errors.Join(err, c.end(tx)))
		if first != c.first {
			t.Errorf("transaction %d: first is %v", i, first)
		}
	}
}

func TestMarkRunRace(t *testing.T) {
	pool := newPool(t, serverURL(t))
	db := openDB(t, pool, postgres.Options{Schema: newName()})
	for round := range 20 {
		var group errgroup.Group
		var firsts atomic.Int32
		for i := range 4 {
			group.Go(func() error {
				first, err := mark(t, db, pool, belfry.ScheduledRun{Name: "a", DueAt: noon.AddDate(0, 0, round), Token: uint64(1 + round*4 + i)})
				if first {
					firsts.Add(1)
				}
				if errors.Is(err, postgres.ErrStaleToken) {
					return nil
				}
				return err
			})
		}
		check(t, group.Wait())
		if n := firsts.Load(); n != 1 {
			t.Fatalf("%d transactions were first", n)
		}
	}
}

func TestPruningKeepsWhatCanBeAskedAbout(t *testing.T) {
	pool, o := newPool(t, serverURL(t)), postgres.Options{Schema: newName()}
	db := openDB(t, pool, o)
	for i, run := range []belfry.ScheduledRun{
		{Name: "a", DueAt: noon},
		{Name: "a", DueAt: noon.Add(1)},
		{Name: "a", DueAt: noon.Add(2), Manual: true},
		{Name: "idle", DueAt: noon},
		{Name: "recent", DueAt: noon},
		{Name: "recent", DueAt: noon.Add(1)},
	} {
		run.Token = uint64(i + 1)
		_, err := mark(t, db, pool, run)
		check(t, err)
	}
	execute(t, pool, "UPDATE "+o.Schema+".belfry_marks SET marked_at = marked_at - interval '10 years' WHERE name <> 'recent'")

	_, err := mark(t, openDB(t, pool, o), pool, belfry.ScheduledRun{Name: "b", DueAt: noon, Token: 7})
	check(t, err)
	var kept []int
	for deadline := time.Now().Add(time.Minute); len(kept) == 0 || kept[0] == 1 && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		check(t, pool.QueryRow(t.Context(), "SELECT array_agg(token ORDER BY token) FROM "+o.Schema+".belfry_marks").Scan(&kept))
	}
	if want := []int{2, 3, 4, 5, 6, 7}; !slices.Equal(kept, want) {
		t.Errorf("the marks with the tokens %v remain, want %v", kept, want)
	}
}
