//go:build unix

package faulttest

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

// TestSchedulesUnderFaults is described in docs/fault-tests.md.
func TestSchedulesUnderFaults(t *testing.T) {
	if *long == 0 {
		OnEach(t, []Kind{SQLite, Postgres, Redis}, func(t *testing.T, store *Store) { tormentSchedules(t, store, 24) })
		return
	}
	for _, kind := range Kinds {
		t.Run(string(kind), func(t *testing.T) { tormentSchedules(t, StartStore(t, kind), 1000) })
	}
}

func tormentSchedules(t *testing.T, store *Store, schedules int) {
	// Where the store is PostgreSQL, the ledger crashes with it.
	books := store
	if store.Kind != Postgres && store.Kind != PgBouncer {
		books = StartStore(t, Postgres)
	}
	ledger := Address{Kind: Postgres, Addrs: []string{books.Servers[0].Addr}}
	_, err := connect(t, ledger).Pool.Exec(t.Context(), "CREATE TABLE ledger (name text, due bigint)")
	check(t, err)

	h, began := newHistory(), time.Now()
	fleet := StartFleet(t, store, func(member int, a Address) *Process {
		return instanceRole.Start(t, instanceConfig{Store: a, Ledger: ledger, Skew: Skews[member], Schedules: schedules}, h.begin(member))
	})
	Await(t, h.working(0))
	closing := startClosingCheck(t, store)
	rng := rand.New(rand.NewPCG(*seed, 0))
	victim := func() int {
		if member := rng.IntN(2 * len(Skews)); *long > 0 && member < len(Skews) {
			return member
		}
		return h.busiest()
	}
	for more := true; more; more = h.count() < *long {
		fleet.Torment(rng, scheduleLease, victim)
		fleet.Outage(3 * time.Second)
	}
	healed := time.Now()
	Await(t, h.working(schedules))
	resumed := time.Since(healed)
	closing.awaitCaughtUp()
	fleet.Stop()

	rows, _ := connect(t, ledger).Pool.Query(t.Context(), "SELECT name, due FROM ledger")
	booked, err := pgx.CollectRows(rows, pgx.RowToStructByPos[occurrence])
	check(t, err)
	runs := h.verifyRuns(t)
	closed := closing.verify(booked)
	booked = slices.DeleteFunc(booked, isClosing)
	abandoned := h.verifyLedger(t, booked)
	t.Logf("%s, seed %d: %d occurrences in %v, all working %v after the last fault\nfaults: %v\nruns: %+v\nevents: %v\nledger: %d rows, %d abandoned; %d rows of catch-up and backfill",
		store.Kind, *seed, h.count(), time.Since(began).Round(time.Second), resumed.Round(100*time.Millisecond), fleet, runs, h.events, len(booked), abandoned, closed)
	if len(booked) == 0 || runs.Killed+runs.ClaimLost == 0 {
		t.Error("no fault met a run, so nothing was tested")
	}
}
