package belfrytest

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/belfry-go/belfry/workload/driver"
)

// A store cannot always tell a rival call from a caller's transaction, so these cases let it refuse a
// change, or answer ErrKeyBusy, while a rival is at work.
var raceCases = []storeCase{
	{"RacingClaimsShareNothing", "Two claims never take the same record.", checkRacingClaims},
	{"RacingClaimsKeepTheConcurrency", "Claims at the same time together leave at most Concurrency records Running.", checkRacingConcurrency},
	{"RacingClaimsKeepTheRate", "In any span, claims together take at most Burst records and the rate's share.", checkRacingRate},
	{"RacingKeysHaveOneHolder", "Of inserts that race for keys, in any order, one gets each key and all learn its ID.", checkRacingKeys},
	{"RacingWritesHaveOneWinner", "Of writes that expect one version of a record or an entry, exactly one applies.", checkRacingWrites},
	{"RacingChangesAreWhole", "Changes that write the same records, in any order, apply whole and do not deadlock.", checkRacingChanges},
	{"RacingWriteAndClaimHaveOneWinner", "A record is claimed or written from its version, never both.", checkWriteAgainstClaim},
	{"FenceHoldsUntilTheCommit", "Once a write has ended a lease, no change that it fenced commits.", checkRacingFence},
	{"CheckHoldsUntilTheCommit", "Of two changes that each write what the other checks, at most one applies, also if the entries are absent.", checkRacingChecks},
	{"ClaimsDoNotFailChecks", "A claim on a queue does not make a check of its entry fail.", checkChecksAgainstClaims},
}

const rivals = 4

// race calls run for each rival at once, and fails the test if any returns an error.
func (c *storeCheck) race(run func(rival int) error) {
	c.t.Helper()
	var wg sync.WaitGroup
	start, errs := make(chan struct{}), make([]error, rivals)
	for rival := range rivals {
		wg.Go(func() {
			<-start
			errs[rival] = run(rival)
		})
	}
	close(start)
	wg.Wait()
	c.ok(errors.Join(errs...))
}

// raceClaims has each rival claim once from testQueue, and returns all that they took.
func (c *storeCheck) raceClaims(limit int) []driver.Record {
	c.t.Helper()
	taken := make([][]driver.Record, rivals)
	c.race(func(rival int) error {
		claimed, err := c.store.Claim(c.ctx, claimOf(from(testQueue, limit)))
		taken[rival] = claimed.Records
		return err
	})
	return slices.Concat(taken...)
}

// try applies one change. Like insist, it may be called from any goroutine.
func (c *storeCheck) try(change driver.Change) (bool, error) {
	applied, err := c.session.Apply(c.ctx, []driver.Change{change})
	if errors.Is(err, driver.ErrKeyBusy) {
		return false, nil
	}
	return err == nil && applied[0], err
}

// insist repeats a change until it applies.
func (c *storeCheck) insist(change driver.Change) error {
	for {
		applied, err := c.try(change)
		if applied || err != nil {
			return err
		}
	}
}

// raceChanges has each rival try its change once, and returns those whose change applied.
func (c *storeCheck) raceChanges(changeOf func(rival int) driver.Change) (winners []int) {
	c.t.Helper()
	changes, applied := make([]driver.Change, rivals), make([]bool, rivals)
	for rival := range changes {
		changes[rival] = changeOf(rival)
	}
	c.race(func(rival int) (err error) {
		applied[rival], err = c.try(changes[rival])
		return err
	})
	for rival := range applied {
		if applied[rival] {
			winners = append(winners, rival)
		}
	}
	return winners
}

func checkRacingClaims(c *storeCheck) {
	records := c.records(300)
	c.insert(records...)
	var taken []driver.Record
	c.eventually("every record to be claimed", func() bool {
		taken = append(taken, c.raceClaims(7)...)
		return len(taken) >= len(records)
	})
	sameSet(c, "claimed", idsOf(taken...), idsOf(records...))
}

func checkRacingKeys(c *storeCheck) {
	for round := range 8 {
		const keys = 10
		holders := make([][]driver.TaskID, rivals)
		c.race(func(rival int) error {
			records := make([]driver.Record, keys)
			for i := range records {
				records[i] = c.record(holding(fmt.Sprint(round, "/", i)))
			}
			if rival%2 == 1 {
				slices.Reverse(records)
			}
			ids, err := c.store.Insert(c.ctx, records, nil)
			for errors.Is(err, driver.ErrKeyBusy) {
				ids, err = c.store.Insert(c.ctx, records, nil)
			}
			if rival%2 == 1 {
				slices.Reverse(ids)
			}
			holders[rival] = ids
			return err
		})
		for rival := range holders {
			c.same("the holders that a rival was given", holders[rival], holders[0])
		}
		c.same("the holder", c.holder(fmt.Sprint(round, "/", 0)), holders[0][0])
		c.same("records", len(c.list(driver.Filter{Limit: 1000})), keys*(round+1))

		// The same through Apply, where two rivals insert the key and two take it back.
		key := fmt.Sprint("applied ", round)
		winners := c.raceChanges(func(rival int) driver.Change {
			if rival%2 == 0 {
				return driver.Change{Inserts: c.records(1, holding(key), ofKind("applied"))}
			}
			return writing(writeOf(c.add(holding(key), freeingKey, ofKind("applied")), holding(key)))
		})
		c.same("changes that took one key", len(winners), 1)
		for _, r := range c.list(driver.Filter{Kind: "applied", Limit: 10}) {
			c.applies("a delete", deleting(r))
		}
	}
}

func checkRacingWrites(c *storeCheck) {
	r, key := c.add(), entryKey("name")
	for round := range 12 {
		winners := c.raceChanges(func(rival int) driver.Change {
			return writing(writeOf(r, func(r *driver.Record) { r.Attempt = rival }))
		})
		r = c.get(r.ID)
		c.same("the winners of a record", winners, []int{r.Attempt})

		if round%2 == 0 {
			c.putEntry(driver.Entry{EntryKey: key})
		}
		expect := c.entry(key).Version
		winners = c.raceChanges(func(rival int) driver.Change {
			return writingEntry(driver.Entry{EntryKey: key, Version: newVersion(), Data: []byte{byte(rival)}}, expect)
		})
		c.same("the number of winners of an entry", len(winners), 1)
		c.same("the entry's data", c.entry(key).Data, []byte{byte(winners[0])})
	}
}

func checkRacingChanges(c *storeCheck) {
	ids := c.insert(c.records(6)...)
	for round := range 12 {
		before := c.getAll(ids, 0)
		winners := c.raceChanges(func(rival int) driver.Change {
			var change driver.Change
			for _, r := range before {
				change.Writes = append(change.Writes, writeOf(r, func(r *driver.Record) { r.Owner = fmt.Sprint(round, "/", rival) }))
			}
			if rival%2 == 1 {
				slices.Reverse(change.Writes)
			}
			return change
		})
		c.expect(len(winners) <= 1, "rivals %v all won", winners)
		want := before[0].Owner
		if len(winners) == 1 {
			want = fmt.Sprint(round, "/", winners[0])
		}
		for _, r := range c.getAll(ids, 0) {
			c.same("who wrote a record", r.Owner, want)
		}
	}
}

func checkWriteAgainstClaim(c *storeCheck) {
	for range 8 {
		records := c.records(10)
		c.insert(records...)
		outcomes := make([][]driver.TaskID, rivals)
		c.race(func(rival int) error {
			for _, r := range records {
				if rival%2 == 0 {
					claimed, err := c.store.Claim(c.ctx, claimOf(from(testQueue, 1)))
					if err != nil {
						return err
					}
					outcomes[rival] = append(outcomes[rival], idsOf(claimed.Records...)...)
					continue
				}
				applied, err := c.try(writing(writeOf(r, finished(driver.Canceled, driver.KeepDefault, c.ahead(1)))))
				if err != nil {
					return err
				}
				if applied {
					outcomes[rival] = append(outcomes[rival], r.ID)
				}
			}
			return nil
		})
		won := slices.Sorted(slices.Values(slices.Concat(outcomes...)))
		c.same("the records claimed or canceled", won, slices.Compact(slices.Clone(won)))
	}
	c.expectCounts(c.list(driver.Filter{Limit: 1000}))
}

func checkRacingFence(c *storeCheck) {
	for range 10 {
		r := c.addThen(runningUntil(c.ahead(1)))
		query := driver.LogQuery{Task: r.ID, Log: "log", Count: true}
		var atTheEnd []driver.LogPage
		c.race(func(rival int) error {
			for range 3 {
				_, err := c.try(driver.Change{Fence: fenceOf(r), Appends: []driver.LogItem{logItem(r.ID, "log", driver.NextIndex)}})
				if err != nil {
					return err
				}
				if rival == 0 {
					break
				}
			}
			if rival > 0 {
				return nil
			}
			err := c.insist(writing(writeOf(r, c.completed())))
			if err == nil {
				atTheEnd, err = c.store.Logs(c.ctx, []driver.LogQuery{query})
			}
			return err
		})
		c.same("the log, against what it was when the lease had ended", c.logPages(query), atTheEnd)
	}
}

func checkRacingChecks(c *storeCheck) {
	for round := range 20 {
		pair := []driver.Entry{{EntryKey: entryKey(fmt.Sprint("a", round))}, {EntryKey: entryKey(fmt.Sprint("b", round))}}
		if round%2 == 1 {
			pair[0].Version, pair[1].Version = newVersion(), newVersion()
			c.addEntries(pair...)
		}
		winners := c.raceChanges(func(rival int) driver.Change {
			written, checked := pair[rival%2], pair[1-rival%2]
			change := writingEntry(newEntry(written.Name), written.Version)
			change.Checks = checking(checked.EntryKey, checked.Version).Checks
			return change
		})
		c.expect(len(winners) <= 1, "rivals %v all won", winners)
	}
}

func checkChecksAgainstClaims(c *storeCheck) {
	e := c.setGate(testQueue, driver.Gate{Concurrency: 1000, Rate: driver.Rate{Interval: 1000, Burst: 1000}})
	c.insert(c.records(40)...)
	c.race(func(rival int) error {
		for range 20 {
			if rival%2 == 0 {
				if _, err := c.store.Claim(c.ctx, claimOf(from(testQueue, 1))); err != nil {
					return err
				}
				continue
			}
			change := checking(e.EntryKey, e.Version)
			change.Marks = marksOf("mark")
			applied, err := c.try(change)
			if !applied {
				return errors.Join(errors.New("a check of the queue's entry failed"), err)
			}
		}
		return nil
	})
}
