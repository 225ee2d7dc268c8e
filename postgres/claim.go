package postgres

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/belfry-go/belfry/workload/driver"
)

// A claim is one statement made of these parts. Its parameters are:
//
//	$1            the cursors' snapshot
//	$2 to $5      the version, the owner, the lease and the most bytes
//	$6 to $10     for each queue: its name, limit and kinds, and the first and last of its spans
//	$11 to $16    the kinds, and for each span: the number of its kind, and spanColumns
//	$17           the only task to take, if there is one
//	$18           the highest priority of any span that has several
//	$19 to $21    with gates: the cursor of the running tasks, and the cursors' takenAt and serverFrom
const (
	wantedQueues = `SELECT unnest($6::text[]) COLLATE "C" AS queue, unnest($7::int8[]) AS most, unnest($8::text[]) AS kinds,
		unnest($9::int4[]) AS first, unnest($10::int4[]) AS last, generate_series(1, cardinality($6)) AS i`

	// kindSeparator joins the kinds of a queue, since an array of arrays must be rectangular.
	kindSeparator = driver.PartitionSeparator
	ofWantedKind  = `kind = ANY (string_to_array(q.kinds, chr(31)))`

	// spansOfQueue joins the known spans of a queue named q with the new ones, so that none overlap. From
	// the first span with several priorities down, that leaves one for each kind.
	spansOfQueue = `SELECT q.queue, kind, max(highest) AS highest, min(lowest) AS lowest, min(rank) AS rank, min(id::text COLLATE "C")::uuid AS id FROM (
			SELECT ($11::text[])[unnest(($12::int4[])[q.first:q.last])] COLLATE "C" AS kind,
				unnest(($13::int8[])[q.first:q.last]) AS highest, unnest(($14::int8[])[q.first:q.last]) AS lowest,
				unnest(($15::int8[])[q.first:q.last]) AS rank, unnest(($16::uuid[])[q.first:q.last]) AS id
			UNION ALL
			SELECT kind, highest, lowest, rank, id FROM new_spans WHERE queue = q.queue AND ` + ofWantedKind + `
		) spans
		GROUP BY kind, CASE WHEN (highest <= (SELECT greatest($18::int8, max(highest)) FROM new_spans WHERE lowest < highest)) IS NOT TRUE THEN highest END
		ORDER BY highest DESC`

	notDue = ` AND (wake_at > statement_timestamp()) IS NOT FALSE`

	lockedColumns = `SELECT ctid, coalesce(octet_length(payload), payload_size, 0) + coalesce(octet_length(checkpoint), 0) AS bytes`
	lockInSpan    = lockedColumns + inSpan + ` AND ` + understood + notDue + inClaimOrder + ` FOR UPDATE SKIP LOCKED`

	// Each of the next three locks the tasks of one queue, as far as it is read.
	lockOneKind = `SELECT t.* FROM (` + spansOfQueue + `) s, LATERAL (` + lockInSpan + `) t`

	// Locking as many of each kind as are allowed would hide the surplus from other claims. So a look at
	// the index alone gives each span its share of the front of the queue. If some of those cannot be
	// taken, a second round makes up the number from whatever is left.
	lockManyKinds = `WITH spans AS MATERIALIZED (
			SELECT *, row_number() OVER () AS span FROM (` + spansOfQueue + `) s
		), shares AS MATERIALIZED (
			SELECT span, count(*) AS share FROM (
				SELECT span FROM spans s, LATERAL (SELECT priority, rank, id` + inSpan + inClaimOrder + ` LIMIT q.allowed) t
				WHERE EXISTS (SELECT FROM spans OFFSET 1) ORDER BY priority DESC, t.rank, t.id LIMIT q.allowed) front
			GROUP BY span)
		SELECT t.* FROM (
			SELECT spans.*, CASE WHEN round = 1 THEN 0 ELSE share END AS skip, CASE WHEN round = 1 THEN share ELSE q.allowed END AS take
			FROM spans, (VALUES (1), (2)) rounds (round), LATERAL (SELECT coalesce(max(share), 0) AS share FROM shares WHERE span = spans.span) own
			ORDER BY round, span
		) s, LATERAL (` + lockInSpan + ` OFFSET s.skip LIMIT s.take) t`

	lockOnlyTask = lockedColumns + ` FROM {schema}.belfry_tasks WHERE id = $17::uuid
		AND (ready AND queue = q.queue AND ` + ofWantedKind + ` AND ` + understood + notDue + `) IS TRUE FOR UPDATE SKIP LOCKED`

	leaseEnd = `statement_timestamp() + $4::interval`

	takeTasks = `claimed AS (
			UPDATE {schema}.belfry_tasks SET state = 2, ready = false, listed_by_rank = NULL, attempt = attempt + 1, token = token + 1,
				version = $2, owner = $3, started_at = statement_timestamp(), expires_at = ` + leaseEnd + `, wake_at = least(wake_at, ` + leaseEnd + `),
				key = CASE WHEN key_until_claim IS NULL THEN key END, released_key = CASE WHEN key_until_claim THEN key ELSE released_key END,
				key_until_claim = NULL
			WHERE ctid = ANY (ARRAY(SELECT ctid FROM locked WHERE bytes_before < $5::int8))
			RETURNING ctid, id, queue, kind, wake_at
		), noted AS (
			INSERT INTO {schema}.belfry_task_changes (tasks, state, reason, queue, kind, first_wake)
			SELECT unnest(ARRAY[-count(*), count(*)]), unnest(ARRAY[1, 2]), unnest(ARRAY[1, 0]), queue, kind, unnest(ARRAY[NULL, min(wake_at)])
			FROM claimed GROUP BY queue, kind
		)`

	// A process that froze with more of a reply unread than its socket holds would keep the rows locked.
	// So the claim only notes which they are, and they are read after the commit, in the same round trip.
	noteClaimed = `SELECT set_config('belfry.claimed_rows', coalesce(array_agg(ctid)::text, '{}'), false) IS NULL,
		set_config('belfry.claimed_ids', coalesce(encode(string_agg(uuid_send(id), ''), 'hex'), ''), false) IS NULL`

	selectClaimedIDs = `SELECT current_setting('belfry.claimed_ids') FROM (` + plainLookups + `) settings`

	selectClaimed = `SELECT ` + fixedColumns + `, ` + payloadOfRow + `, checkpoint, NULL FROM {schema}.belfry_tasks
		WHERE ctid = ANY ((SELECT current_setting('belfry.claimed_rows'))::tid[]) AND version = $1`

	forgetClaimed = `SELECT set_config('belfry.claimed_rows', '', false), set_config('belfry.claimed_ids', '', false)`
)

// claimShape is all that the text of a claim depends on.
type claimShape struct {
	only, manyKinds, gates bool
}

// compose returns a statement whose one row ends with the JSON of a gateReport for each queue that has
// a gate.
func (shape claimShape) compose() string {
	lock := lockOneKind
	if shape.only {
		lock = lockOnlyTask
	} else if shape.manyKinds {
		lock = lockManyKinds
	}
	queues, payments, report := queuesWithoutGates, "", reportGatesMet
	if shape.gates {
		queues, payments, report = queuesThroughGates, ", "+payForStarts, reportGates
	}
	// The server must be told the types of the parameters that some shapes do not use.
	return `WITH unused AS (SELECT $11::text[], $12::int4[], $13::int8[], $14::int8[], $15::int8[], $16::uuid[], $17::uuid, $18::int8),
		` + queues + `, new_spans AS MATERIALIZED (` + newSpans + `), locked AS (
			SELECT ctid, sum(bytes) OVER (ROWS UNBOUNDED PRECEDING) - bytes AS bytes_before
			FROM queues q, LATERAL (SELECT * FROM (` + lock + `) t LIMIT q.allowed) t
		), ` + takeTasks + payments + ` ` + noteClaimed + `, ` + report + ` FROM claimed`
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
	shape := claimShape{
		only:      c.Queues[0].Only != "",
		manyKinds: slices.ContainsFunc(c.Queues, func(q driver.QueueClaim) bool { return len(q.Kinds) > 1 }),
		gates:     gates,
	}
	take := statement{sql: textOf(shape), args: args, each: scanInto(nil, nil, &reports)}

	var b pgx.Batch
	if gates {
		take.args = append(take.args, from.wake[int16(driver.Running)], from.takenAt, from.serverFrom)
		s.queueWrite(&b, statement{sql: lockGates, args: []any{queueNames(&c)}}, take)
	} else {
		s.queueWrite(&b, take)
	}
	claimed := s.queueClaimed(&b, &c)
	if err := s.sendWith(ctx, from, &b, sources); err != nil {
		return nil, nil, err
	}
	records, err := s.completeClaimed(ctx, claimed, &c)
	return records, reports, err
}

// claimArgs returns the parameters up to $18, and those of the claim's sources that have spans.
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
	var firstWide pgtype.Int8
	for _, s := range spans {
		if s.lowest < s.highest && (!firstWide.Valid || s.highest > firstWide.Int64) {
			firstWide = pgtype.Int8{Int64: s.highest, Valid: true}
		}
	}
	return append(append(args, spanColumns(spans)...), uuid(c.Queues[0].Only), firstWide), sources
}

func queueNames(c *driver.Claim) []string {
	return column(c.Queues, func(q *driver.QueueClaim) string { return q.Queue })
}

// claimedRows is what is read after a claim's commit.
type claimedRows struct {
	ids string // those of all the tasks that it took, one after another
	*scanner
}

const idLength = 32

// queueClaimed adds to b, after a claim's commit, the reading of the records that it took.
func (s *taskStore) queueClaimed(b *pgx.Batch, c *driver.Claim) *claimedRows {
	claimed := &claimedRows{scanner: newScanner()}
	s.queue(b,
		statement{sql: selectClaimedIDs, each: func(row pgx.Row) error {
			err := row.Scan(&claimed.ids)
			claimed.records = make([]record, 0, len(claimed.ids)/idLength)
			return err
		}},
		statement{sql: selectClaimed, args: []any{c.Version}, each: claimed.collect})
	if !s.db.direct { // the session is not Belfry's own
		b.Queue(forgetClaimed)
	}
	return claimed
}

// completeClaimed returns the claim's records. It looks again for any that was written, say by a request
// to cancel it, in the instant between the commit and the reading.
func (s *taskStore) completeClaimed(ctx context.Context, claimed *claimedRows, c *driver.Claim) ([]record, error) {
	if len(claimed.records)*idLength == len(claimed.ids) {
		return claimed.records, nil
	}
	var ids []driver.TaskID
	for id := range slices.Chunk([]byte(claimed.ids), idLength) {
		ids = append(ids, driver.TaskID(id))
	}
	records, _, err := s.Get(ctx, ids, driver.WithPayload|driver.WithCheckpoint)
	return slices.DeleteFunc(records, func(r record) bool { return r.State != driver.Running || r.Owner != c.Owner }), err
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
	if err := s.send(ctx, &b); err != nil {
		return driver.Claimed{}, err
	}
	records, err := s.completeClaimed(ctx, claimed, &c)
	return driver.Claimed{Records: records}, err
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
