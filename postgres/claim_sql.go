package postgres

import "github.com/belfry-go/belfry/workload/driver"

// This file has the text of a claim, which is one statement. It is made of these tables, in this order:
//
//	queues      a row named q for each queue, with how many tasks it is allowed to give (gates.go)
//	new_ranges  where tasks have become ready since the cursors were made (ranges.go)
//	locked      the first ready tasks of each queue, locked, with the size of all that come before each
//	claimed     the update that leases those of them which fit in the claim's bytes
//	noted       the summary for belfry_task_changes
//	paid        with gates, the charge to each queue's rate
//
// A name such as @lease is a parameter: see claimParams.
const (
	// wantedQueues has a row for each queue of the claim. most is its limit, first and last are the
	// subscripts of its ranges, and i is its number.
	wantedQueues = `SELECT unnest(@queues::text[]) COLLATE "C" AS queue, unnest(@limits::int8[]) AS most, unnest(@queue_kinds::text[]) AS kinds,
		unnest(@first_range::int4[]) AS first, unnest(@last_range::int4[]) AS last, generate_series(1, cardinality(@queues)) AS i`

	// kindSeparator joins the kinds of a queue, since an array of arrays must be rectangular.
	kindSeparator = driver.PartitionSeparator
	ofWantedKind  = `kind = ANY (string_to_array(q.kinds, chr(31)))`

	// rangesOfQueue gives the ranges to search for a queue named q, highest priority first. It merges those
	// that the cursors hold with the new ones, so that no task is in two. Ranges of a single priority merge
	// with their equals. A wide range, which has several, may overlap anything below its top, so all the
	// ranges from there down become one for each kind.
	rangesOfQueue = `SELECT q.queue, kind, max(highest) AS highest, min(lowest) AS lowest, min(rank) AS rank, min(id::text COLLATE "C")::uuid AS id FROM (
			SELECT (@kinds::text[])[unnest((@range_kind::int4[])[q.first:q.last])] COLLATE "C" AS kind,
				unnest((@range_highest::int8[])[q.first:q.last]) AS highest, unnest((@range_lowest::int8[])[q.first:q.last]) AS lowest,
				unnest((@range_rank::int8[])[q.first:q.last]) AS rank, unnest((@range_id::uuid[])[q.first:q.last]) AS id
			UNION ALL
			SELECT kind, highest, lowest, rank, id FROM new_ranges WHERE queue = q.queue AND ` + ofWantedKind + `
		) ranges
		GROUP BY kind, CASE WHEN (highest <= (SELECT greatest(@first_wide::int8, max(highest)) FROM new_ranges WHERE lowest < highest)) IS NOT TRUE THEN highest END
		ORDER BY highest DESC`

	// notDue leaves a task whose deadline has come to the timers.
	notDue = ` AND (wake_at > statement_timestamp()) IS NOT FALSE`

	lockedColumns = `SELECT ctid, coalesce(octet_length(payload), payload_size, 0) + coalesce(octet_length(checkpoint), 0) AS bytes`
	lockInRange   = lockedColumns + inRange + ` AND ` + understood + notDue + inClaimOrder + ` FOR UPDATE SKIP LOCKED`

	// A claim has one of lockOneKind, lockManyKinds and lockOnlyTask. Each gives the tasks of a queue named
	// q, and locks a task only when that row is read, so a LIMIT around it bounds the locks.
	lockOneKind = `SELECT t.* FROM (` + rangesOfQueue + `) s, LATERAL (` + lockInRange + `) t`

	// lockManyKinds must take the first tasks across all the ranges. To lock the allowed number in each and
	// then sort would hide the surplus from other claims. So it first reads the index without locks, and
	// counts each range's share of the first tasks. Round 1 locks those shares. If other claims have got to
	// some of them, round 2 makes up the number from what is left.
	lockManyKinds = `WITH ranges AS MATERIALIZED (
			SELECT *, row_number() OVER () AS range_number FROM (` + rangesOfQueue + `) s
		), shares AS MATERIALIZED (
			SELECT range_number, count(*) AS share FROM (
				SELECT range_number FROM ranges s, LATERAL (SELECT priority, rank, id` + inRange + inClaimOrder + ` LIMIT q.allowed) t
				WHERE EXISTS (SELECT FROM ranges OFFSET 1) ORDER BY priority DESC, t.rank, t.id LIMIT q.allowed) first_tasks
			GROUP BY range_number)
		SELECT t.* FROM (
			SELECT ranges.*, CASE WHEN round = 1 THEN 0 ELSE share END AS skip, CASE WHEN round = 1 THEN share ELSE q.allowed END AS take
			FROM ranges, (VALUES (1), (2)) rounds (round), LATERAL (SELECT coalesce(max(share), 0) AS share FROM shares WHERE range_number = ranges.range_number) own
			ORDER BY round, range_number
		) s, LATERAL (` + lockInRange + ` OFFSET s.skip LIMIT s.take) t`

	lockOnlyTask = lockedColumns + ` FROM {schema}.belfry_tasks WHERE id = @only_task::uuid
		AND (ready AND queue = q.queue AND ` + ofWantedKind + ` AND ` + understood + notDue + `) IS TRUE FOR UPDATE SKIP LOCKED`

	leaseEnd = `statement_timestamp() + @lease::interval`

	// takeTasks makes the changes that [driver.Claim] lists. State 1 is Queued and 2 Running; reason 1 is Ready.
	takeTasks = `claimed AS (
			UPDATE {schema}.belfry_tasks SET state = 2, ready = false, listed_by_rank = NULL, attempt = attempt + 1, token = token + 1,
				version = @version, owner = @owner, started_at = statement_timestamp(), expires_at = ` + leaseEnd + `, wake_at = least(wake_at, ` + leaseEnd + `),
				key = CASE WHEN key_until_claim IS NULL THEN key END, released_key = CASE WHEN key_until_claim THEN key ELSE released_key END,
				key_until_claim = NULL
			WHERE ctid = ANY (ARRAY(SELECT ctid FROM locked WHERE bytes_before < @max_bytes::int8))
			RETURNING ctid, id, queue, kind, wake_at
		), noted AS (
			INSERT INTO {schema}.belfry_task_changes (left_phase, tasks, state, reason, queue, kind, first_wake)
			SELECT ` + readyPhase + `, count(*), 2, 0, queue, kind, min(wake_at) FROM claimed GROUP BY queue, kind
		)`

	// A process that froze with more of a reply unread than its socket holds would keep the rows locked.
	// So the claim only notes which they are, and they are read after the commit, in the same round trip.
	// Its reply has only their IDs, of which a socket holds thousands.
	noteClaimed = `SELECT set_config('belfry.claimed_rows', coalesce(array_agg(ctid)::text, '{}'), false) IS NULL, string_agg(uuid_send(id), '')`

	selectClaimed = `SELECT ` + fixedColumns + `, ` + payloadOfRow + `, checkpoint, NULL, ctid FROM {schema}.belfry_tasks
		WHERE ctid = ANY ((SELECT current_setting('belfry.claimed_rows'))::tid[]) AND version = $1`

	forgetClaimed = `SELECT set_config('belfry.claimed_rows', '', false)`
)

// claimShape is all that the text of a claim depends on.
type claimShape struct {
	only      bool // it is for one given task
	manyKinds bool // some queue has several kinds
	gates     bool // it goes through the queues' gates, where it would otherwise pass those queues over
}

// Compose returns a statement whose one row ends with the JSON of a gateReport for each queue that has
// a gate.
func (shape claimShape) Compose() string {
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
	text := `WITH unused AS (SELECT @kinds::text[], @range_kind::int4[], @range_highest::int8[], @range_lowest::int8[], @range_rank::int8[], @range_id::uuid[], @only_task::uuid, @first_wide::int8),
		` + queues + `, new_ranges AS MATERIALIZED (` + newRanges + `), locked AS (
			SELECT ctid, sum(bytes) OVER (ROWS UNBOUNDED PRECEDING) - bytes AS bytes_before
			FROM queues q, LATERAL (SELECT * FROM (` + lock + `) t LIMIT q.allowed) t
		), ` + takeTasks + payments + ` ` + noteClaimed + `, ` + report + ` FROM claimed`
	return numberParams(text, new(claimParams).list(shape))
}

// renewClaimed is the statement of a claim that has Again set. Its first three parameters are for wakeCursors.
var renewClaimed = numberParams(`WITH claimed AS (
		UPDATE {schema}.belfry_tasks SET expires_at = `+leaseEnd+`,
			wake_at = CASE WHEN wake_at = expires_at THEN `+leaseEnd+` ELSE least(wake_at, `+leaseEnd+`) END
		WHERE ctid = ANY (ARRAY(
			SELECT t.ctid FROM `+wakeCursors+`, LATERAL (
				SELECT ctid`+fromWakeCursor+` AND version = @version AND queue = ANY (@queues::text[]) AND expires_at > statement_timestamp()
				ORDER BY wake_at FOR UPDATE SKIP LOCKED) t
			WHERE state = 2))
		RETURNING ctid, id, wake_at
	), noted AS (
		INSERT INTO {schema}.belfry_task_changes (state, first_wake) SELECT 2, min(wake_at) FROM claimed HAVING count(*) > 0
	) `+noteClaimed+` FROM claimed`,
	[]param{{name: "snapshot"}, {name: "states"}, {name: "wakes"}, {name: "lease"}, {name: "version"}, {name: "queues"}})
