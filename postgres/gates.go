package postgres

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

// Most queues have no gate, and a claim is much cheaper without the parts that a gate needs. So a
// process first tries without them, and remembers the queues on which that met a gate.

const (
	gateOfQueue = ` FROM {schema}.belfry_entries WHERE space = 'queue' AND name = q.queue AND (closed OR concurrency > 0 OR rate_interval > 0)`

	queuesWithoutGates = `queues AS MATERIALIZED (
		SELECT q.*, CASE WHEN EXISTS (SELECT` + gateOfQueue + ` OFFSET 0) THEN 0 ELSE most END AS allowed FROM (` + wantedQueues + `) q)`

	reportGatesMet = `to_json(ARRAY(SELECT ARRAY[i] FROM queues WHERE allowed = 0))`

	// lockGates lets one claim at a time through a limit. It is a statement of its own so that the claim's
	// snapshot, which counts the running tasks, is taken after the wait. A check of the entry takes a
	// weaker lock, which this one does not hold up.
	lockGates = `SELECT count(*) FROM (
		SELECT FROM {schema}.belfry_entries WHERE space = 'queue' AND name = ANY ($1::text[]) AND NOT closed AND (concurrency > 0 OR rate_interval > 0)
		ORDER BY name FOR NO KEY UPDATE) gates`

	nowInNanos = `(extract(epoch FROM statement_timestamp()) * 1e9)::int8`

	// runningFrom is the earliest wake_at that a running task can have. A limit must hold even if the call
	// was so delayed that the cursors have gone out of date, so then it is the start of the index.
	runningFrom = `CASE WHEN statement_timestamp() < @taken_at::timestamptz + ` + changesKeptSQL + ` AND pg_postmaster_start_time() = @server_started::timestamptz
		THEN (SELECT CASE WHEN bool_or(unknown) THEN '-infinity' ELSE least(@running_from::timestamptz, min(first_wake) FILTER (WHERE state = 2)) END
			FROM ` + unseenChanges + `)
		ELSE '-infinity' END`

	// This is [driver.Gate.Allows]. A running task is in one of two indexes.
	queuesThroughGates = `running AS MATERIALIZED (
			SELECT queue, count(*) AS tasks FROM (
				(SELECT queue FROM {schema}.belfry_tasks WHERE state = 2 AND wake_at >= (SELECT ` + runningFrom + `) ORDER BY wake_at)
				UNION ALL
				(SELECT queue FROM {schema}.belfry_tasks WHERE ` + inListIndex + ` AND ` + phaseOfRow + ` = 20 ORDER BY ` + hashOfRow + `)
			) t GROUP BY queue
		), queues AS MATERIALIZED (
			SELECT q.*, gate.*, least(most,
				CASE WHEN closed THEN 0 END,
				CASE WHEN concurrency > 0 THEN greatest(concurrency - coalesce((SELECT tasks FROM running WHERE queue = q.queue), 0), 0) END,
				CASE WHEN rate_interval > 0 THEN greatest((rate_burst * rate_interval - (paid_from - ` + nowInNanos + `)) / rate_interval, 0) END
			) AS allowed
			FROM (` + wantedQueues + `) q LEFT JOIN LATERAL (
				SELECT ctid AS gate_row, closed, concurrency, rate_interval, rate_burst, greatest(paid_until, ` + nowInNanos + `) AS paid_from` + gateOfQueue + `
				LIMIT 1) gate ON true)`

	payForStarts = `paid AS (
		UPDATE {schema}.belfry_entries e SET paid_until = paid_from + starts * q.rate_interval
		FROM (SELECT queue, count(*) AS starts FROM claimed GROUP BY queue) c,
			LATERAL (SELECT * FROM queues WHERE queue = c.queue AND rate_interval > 0 LIMIT 1) q
		WHERE e.ctid = q.gate_row)`

	reportGates = `to_json(ARRAY(SELECT ARRAY[i, allowed, rate_interval, rate_burst, paid_from, ` + nowInNanos + `]
		FROM queues WHERE gate_row IS NOT NULL))`
)

// gateReport is what a claim tells of a queue that has a gate. A claim without gates gives only the
// first field.
type gateReport [6]int64

// The fields of a gateReport.
const (
	reportQueue    = iota // its number in the claim, from 1
	reportAllowed         // how many tasks the claim could take
	reportInterval        // of the rate
	reportBurst
	reportPaidFrom // in nanoseconds since 1970: the later of paidUntil and now, before the claim
	reportNow
)

func (r gateReport) rate() driver.Rate {
	return driver.Rate{Interval: time.Duration(r[reportInterval]), Burst: int(r[reportBurst])}
}

// gatedQueues is the queues that had a gate at this process's last claim on them.
type gatedQueues struct {
	mu    sync.Mutex
	names map[string]bool
}

func (g *gatedQueues) hasAny(queues []driver.QueueClaim) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.ContainsFunc(queues, func(q driver.QueueClaim) bool { return g.names[q.Queue] })
}

// update records which of a claim's queues have gates.
func (g *gatedQueues) update(queues []driver.QueueClaim, reports []gateReport) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.names == nil {
		g.names = map[string]bool{}
	}
	for _, q := range queues {
		delete(g.names, q.Queue)
	}
	for _, report := range reports {
		g.names[queues[report[reportQueue]-1].Queue] = true
	}
}

func (s *taskStore) claimThroughGates(ctx context.Context, c driver.Claim) (driver.Claimed, error) {
	var claimed driver.Claimed
	if !s.gated.hasAny(c.Queues) {
		records, met, err := s.claimOnce(ctx, c, false)
		claimed.Records = records
		if err != nil || len(met) == 0 {
			return claimed, err
		}
		s.gated.update(c.Queues, met)
		if c.MaxBytes > 0 {
			c.MaxBytes -= bytesOf(records)
			if c.MaxBytes <= 0 {
				return claimed, nil
			}
		}
		c.Queues = column(met, func(report *gateReport) driver.QueueClaim { return c.Queues[report[reportQueue]-1] })
	}

	records, reports, err := s.claimOnce(ctx, c, true)
	if err != nil {
		return claimed, err
	}
	s.gated.update(c.Queues, reports)
	claimed.Records = append(records, claimed.Records...)
	claimed.Gated = atTheirLimits(c.Queues, reports, records)
	for _, report := range reports {
		claimed.NoteRate(c.Queues[report[reportQueue]-1].Queue, report.rate())
	}
	return claimed, nil
}

// atTheirLimits returns the queues for [driver.Claimed.Gated].
func atTheirLimits(queues []driver.QueueClaim, reports []gateReport, records []record) []driver.Gated {
	taken := map[string]int{}
	for i := range records {
		taken[records[i].Queue]++
	}
	var all []driver.Gated
	for _, report := range reports {
		q, allowed := queues[report[reportQueue]-1], int(report[reportAllowed])
		if allowed == q.Limit || taken[q.Queue] < allowed {
			continue
		}
		gated := driver.Gated{Queue: q.Queue}
		rate := report.rate()
		now := time.Unix(0, report[reportNow])
		paidUntil := rate.Pay(allowed, time.Unix(0, report[reportPaidFrom]), now)
		if rate.Allows(paidUntil, now) == 0 {
			gated.Until = rate.Next(paidUntil)
		}
		all = append(all, gated)
	}
	return all
}
