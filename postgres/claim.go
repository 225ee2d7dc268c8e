package postgres

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/belfry-go/belfry/workload/driver"
)

// A claim is one statement made of these parts. Its parameters are:
//
//	$1            the cursors' snapshot
//	$2 to $5      the version, the owner, the lease and the most bytes
//	$6 to $10     for each queue: its name, limit and kinds, and the first and last of its spans
//	$11 to $16    the kinds, and for each span: the number of its kind, and spanColumns
//	$17           the only task to take, if there is one
//	$18 to $20    with gates: the cursor of the running tasks, and the cursors' takenAt and serverFrom
const (
	wantedQueues = `SELECT unnest($6::text[]) COLLATE "C" AS queue, unnest($7::int8[]) AS most, unnest($8::text[]) AS kinds,
		unnest($9::int4[]) AS first, unnest($10::int4[]) AS last`

	// kindSeparator joins the kinds of a queue, since an array of arrays must be rectangular.
	kindSeparator = driver.PartitionSeparator
	ofWantedKind  = `kind = ANY (string_to_array(q.kinds, chr(31)))`

	spansOfQueue = `(
		SELECT q.queue, ($11::text[])[unnest(($12::int4[])[q.first:q.last])] COLLATE "C" AS kind,
			unnest(($13::int8[])[q.first:q.last]) AS highest, unnest(($14::int8[])[q.first:q.last]) AS lowest,
			unnest(($15::int8[])[q.first:q.last]) AS rank, unnest(($16::uuid[])[q.first:q.last]) AS id
		UNION ALL
		SELECT * FROM new_spans WHERE queue = q.queue AND ` + ofWantedKind + `) s`

	notDue = ` AND (wake_at > statement_timestamp()) IS NOT FALSE`

	candidatesInSpan = `SELECT priority, rank, id, ctid, version` + inSpan + notDue + inClaimOrder

	// The best candidates are the first of each span, merged. The rest are read only if other claims
	// have locked so many of those that there are too few.
	candidates = `(SELECT DISTINCT ON (priority, rank, id) t.* FROM ` + spansOfQueue + `, LATERAL (` + candidatesInSpan + ` LIMIT q.allowed) t` + inClaimOrder + `)
		UNION ALL
		SELECT t.* FROM ` + spansOfQueue + `, LATERAL (` + candidatesInSpan + ` OFFSET q.allowed) t`

	onlyCandidate = `SELECT * FROM (SELECT ctid, * FROM {schema}.belfry_tasks WHERE id = $17::uuid LIMIT 1) t
		WHERE ready AND queue = q.queue AND ` + ofWantedKind + ` AND ` + understood + notDue

	leaseEnd = `statement_timestamp() + $4::interval`

	takeTasks = `claimed AS (
			UPDATE {schema}.belfry_tasks SET state = 2, ready = false, reason = 0, attempt = attempt + 1, token = token + 1,
				version = $2, owner = $3, started_at = statement_timestamp(), expires_at = ` + leaseEnd + `, wake_at = least(wake_at, ` + leaseEnd + `),
				key = CASE WHEN NOT key_until_claim THEN key END, released_key = CASE WHEN key_until_claim THEN key ELSE released_key END,
				key_until_claim = false
			WHERE ctid = ANY (ARRAY(SELECT ctid FROM locked WHERE coalesce(bytes_before, 0) < $5::int8))
			RETURNING ctid, id, queue, kind, wake_at
		), noted AS (
			INSERT INTO {schema}.belfry_task_changes (tasks, state, reason, queue, kind, first_wake)
			SELECT sign * tasks, state, reason, queue, kind, CASE WHEN sign > 0 THEN wake END
			FROM (SELECT queue, kind, count(*) AS tasks, min(wake_at) AS wake FROM claimed GROUP BY queue, kind) sources,
				(VALUES (-1, 1, 1), (1, 2, 0)) move (sign, state, reason)
		)`

	// A process that froze with more of a reply unread than its socket holds would keep the rows locked.
	// So the claim only notes which they are, and they are read after the commit, in the same round trip.
	noteClaimed = `SELECT set_config('belfry.claimed_rows', coalesce(array_agg(ctid)::text, '{}'), false) IS NULL,
		set_config('belfry.claimed_ids', coalesce(array_agg(id)::text, '{}'), false) IS NULL`

	// The second branch is for a task that has been written again in that instant.
	selectClaimed = `SELECT ` + fixedColumns + `, payload, checkpoint, NULL
		FROM unnest(current_setting('belfry.claimed_rows')::tid[], current_setting('belfry.claimed_ids')::uuid[]) claimed (place, task), LATERAL (
			SELECT * FROM {schema}.belfry_tasks WHERE ctid = place AND version = $1
			UNION ALL
			SELECT * FROM {schema}.belfry_tasks WHERE id = task AND state = 2 AND owner = $2
			LIMIT 1) t`

	forgetClaimed = `SELECT set_config('belfry.claimed_rows', '', false), set_config('belfry.claimed_ids', '', false)`
)

// lockTasks locks as many of the candidates as each queue is allowed.
func lockTasks(candidates string) string {
	return `new_spans AS MATERIALIZED (` + newSpans + `), locked AS (
		SELECT t.ctid, sum(bytes) OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS bytes_before FROM queues q, LATERAL (
			SELECT t.* FROM (` + candidates + `) candidate, LATERAL (
				SELECT ctid, coalesce(octet_length(payload), 0) + coalesce(octet_length(checkpoint), 0) AS bytes FROM {schema}.belfry_tasks
				WHERE ctid = candidate.ctid AND version = candidate.version FOR UPDATE SKIP LOCKED) t
			LIMIT q.allowed) t)`
}

// claimStatement returns the text of a claim. It ends with a row whose last column is the JSON of a
// gateReport for each queue that has a gate.
func claimStatement(only, gates bool) string {
	from, queues, payments := candidates, queuesWithoutGates, ""
	if only {
		from = onlyCandidate
	}
	if gates {
		queues, payments = queuesThroughGates, ", "+payForStarts
	}
	report := reportGatesMet
	if gates {
		report = reportGates
	}
	// The server must be told the types of the parameters that some variants do not use.
	return `WITH unused AS (SELECT $11::text[], $12::int4[], $13::int8[], $14::int8[], $15::int8[], $16::uuid[], $17::uuid), ` +
		queues + `, ` + lockTasks(from) + `, ` + takeTasks + payments + ` ` + noteClaimed + `, ` + report + ` FROM claimed`
}

var claimStatements = map[[2]bool]string{
	{false, false}: claimStatement(false, false), {false, true}: claimStatement(false, true),
	{true, false}: claimStatement(true, false), {true, true}: claimStatement(true, true),
}

func (s *taskStore) Claim(ctx context.Context, c driver.Claim) (driver.Claimed, error) {
	if len(c.Queues) == 0 {
		return driver.Claimed{}, nil
	}
	claim := s.claimThroughGates
	if c.Again {
		claim = s.claimAgain
	}
	claimed, err := claim(ctx, c)
	if err != nil {
		return driver.Claimed{}, err
	}
	sortClaimed(claimed.Records)
	claimed.Truncated = !c.Again && c.MaxBytes > 0 && bytesOf(claimed.Records) >= c.MaxBytes
	if len(claimed.Records) > 0 {
		s.folder.noteWrites(len(claimed.Records))
	}
	return claimed, nil
}

// claimOnce is one round trip. Unless gates is set, it takes nothing from a queue that has a gate.
func (s *taskStore) claimOnce(ctx context.Context, c driver.Claim, gates bool) ([]record, []gateReport, error) {
	from, err := s.currentCursors(ctx)
	if err != nil {
		return nil, nil, err
	}
	var reports []gateReport
	args, sources := claimArgs(&c, from)
	take := statement{
		sql:  claimStatements[[2]bool{c.Queues[0].Only != "", gates}],
		args: args,
		each: scanInto(nil, nil, &reports),
	}

	var b pgx.Batch
	if gates {
		take.args = append(take.args, from.wake[int16(driver.Running)], from.takenAt, from.serverFrom)
		s.queueWrite(&b, statement{sql: lockGates, args: []any{queueNames(&c)}}, take)
	} else {
		s.queueWrite(&b, take)
	}
	claimed := s.queueClaimed(&b, &c)
	err = s.sendWith(ctx, from, &b, sources)
	return claimed.records, reports, err
}

// claimArgs returns the parameters up to $17, and those of the claim's sources that have spans.
func claimArgs(c *driver.Claim, from *cursors) ([]any, []driver.Source) {
	var sources []driver.Source
	var spans []span
	var kinds []string
	var first, last, kindOfSpan []int32
	kindNumbers := map[string]int32{}
	for _, q := range c.Queues {
		first = append(first, int32(len(spans)+1))
		for i, kind := range q.Kinds {
			source := driver.Source{Kind: kind, Queue: q.Queue}
			if from.ready[source] == nil || slices.Contains(q.Kinds[:i], kind) {
				continue
			}
			if kindNumbers[kind] == 0 {
				kinds = append(kinds, kind)
				kindNumbers[kind] = int32(len(kinds))
			}
			sources = append(sources, source)
			for _, s := range from.ready[source] {
				spans, kindOfSpan = append(spans, s), append(kindOfSpan, kindNumbers[kind])
			}
		}
		last = append(last, int32(len(spans)))
	}
	args := []any{
		from.snapshot, c.Version, c.Owner, c.Lease.Round(time.Microsecond), cmp.Or(int64(c.MaxBytes), math.MaxInt64),
		queueNames(c),
		column(c.Queues, func(q *driver.QueueClaim) int64 { return int64(q.Limit) }),
		column(c.Queues, func(q *driver.QueueClaim) string { return strings.Join(q.Kinds, kindSeparator) }),
		array(first), array(last), array(kinds), array(kindOfSpan),
	}
	return append(append(args, spanColumns(spans)...), uuid(c.Queues[0].Only)), sources
}

func queueNames(c *driver.Claim) []string {
	return column(c.Queues, func(q *driver.QueueClaim) string { return q.Queue })
}

// queueClaimed adds to b, after a claim's commit, the reading of the records that it took.
func (s *taskStore) queueClaimed(b *pgx.Batch, c *driver.Claim) *scanner {
	claimed := newScanner()
	b.Queue(followIndexes)
	s.queue(b, statement{sql: selectClaimed, args: []any{c.Version, c.Owner}, each: claimed.collect})
	if !s.db.direct { // the session is not Belfry's own
		b.Queue(forgetClaimed)
	}
	return claimed
}

const renewClaimed = `WITH claimed AS (
		UPDATE {schema}.belfry_tasks SET expires_at = ` + leaseEnd + `,
			wake_at = CASE WHEN wake_at = expires_at THEN ` + leaseEnd + ` ELSE least(wake_at, ` + leaseEnd + `) END
		WHERE ctid = ANY (ARRAY(
			SELECT t.ctid FROM ` + wakeCursors + `, LATERAL (
				SELECT ctid` + fromWakeCursor + ` AND version = $5 AND queue = ANY ($6::text[]) AND expires_at > statement_timestamp()
				ORDER BY wake_at FOR UPDATE SKIP LOCKED) t
			WHERE state = 2))
		RETURNING ctid, id, wake_at
	), noted AS (
		INSERT INTO {schema}.belfry_task_changes (state, first_wake) SELECT 2, min(wake_at) FROM claimed HAVING count(*) > 0
	) ` + noteClaimed + ` FROM claimed`

func (s *taskStore) claimAgain(ctx context.Context, c driver.Claim) (driver.Claimed, error) {
	from, err := s.currentCursors(ctx)
	if err != nil {
		return driver.Claimed{}, err
	}
	var b pgx.Batch
	s.queueWrite(&b, statement{sql: renewClaimed, args: from.wakeArgs(c.Lease.Round(time.Microsecond), c.Version, queueNames(&c))})
	claimed := s.queueClaimed(&b, &c)
	err = s.send(ctx, &b)
	return driver.Claimed{Records: claimed.records}, err
}

// sortClaimed puts the records of each queue in the order of the claim. They mostly come so already.
func sortClaimed(records []record) {
	compare := func(a, b *record) int {
		return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.Rank, b.Rank), cmp.Compare(a.ID, b.ID))
	}
	order := make([]*record, len(records))
	for i := range records {
		order[i] = &records[i]
	}
	if slices.IsSortedFunc(order, compare) {
		return
	}
	slices.SortFunc(order, compare)
	copy(records, column(order, func(r **record) record { return **r }))
}

func bytesOf(records []record) int {
	bytes := 0
	for i := range records {
		bytes += len(records[i].Payload) + len(records[i].Checkpoint)
	}
	return bytes
}
