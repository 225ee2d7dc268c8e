package postgres

import (
	"context"
	"time"

	"github.com/belfry-go/belfry/internal/sqlstore"
	"github.com/belfry-go/belfry/workload"
)

// The parameters are the queue, the kinds, the version, the lease, the owner, the limit, and the
// ranges of a front.
const (
	ranges = `FROM unnest($7::int8[], $8::int8[], $9::uuid[]) r (highest, lowest, first), LATERAL (
		SELECT ctid, priority, id FROM {schema}.belfry_tasks
		WHERE ready AND queue = $1 AND kind = turn.kind AND priority BETWEEN lowest AND highest AND id >= first
			AND (wake_at > statement_timestamp()) IS NOT FALSE
		ORDER BY priority DESC, id`
	readyTasks  = ranges + ` OFFSET 0) t`
	lockedTasks = ranges + ` FOR UPDATE SKIP LOCKED) t`

	lockOneKind = `SELECT t.ctid FROM (SELECT ($2::text[])[1] AS kind) turn, LATERAL (SELECT ctid ` + lockedTasks + ` LIMIT $6) t`

	// Locking as many of each kind as the limit would hide the surplus from other claims. So each
	// kind gets its share of the front of the queue. If other claims have taken some of those, a
	// second round, which is not run otherwise, makes up the number from whatever is left.
	lockManyKinds = `WITH share AS (
			SELECT kind, count(*) AS n FROM (
				SELECT turn.kind FROM unnest($2::text[]) turn (kind), LATERAL (SELECT priority, id ` + readyTasks + ` LIMIT $6) t
				ORDER BY priority DESC, id LIMIT $6) front
			GROUP BY kind)
		SELECT t.ctid FROM (
			SELECT kind, 0 AS skip, n FROM share
			UNION ALL
			SELECT kind, coalesce(n, 0), $6 FROM unnest($2::text[]) kind LEFT JOIN share USING (kind) WHERE (SELECT sum(n) FROM share) = $6
		) turn, LATERAL (SELECT ctid ` + lockedTasks + ` OFFSET turn.skip LIMIT turn.n) t LIMIT $6`

	grantLease = `UPDATE {schema}.belfry_tasks SET state = 2, ready = false, attempt = attempt + 1, token = token + 1,
		version = $3, owner = $5, started_at = statement_timestamp(), expires_at = statement_timestamp() + $4::interval,
		wake_at = least(wake_at, statement_timestamp() + $4::interval)`

	// A process that froze with more of a reply unread than its socket holds would keep the rows
	// locked, so large parts are read after the commit.
	ifSmall   = `CASE WHEN octet_length(payload) + coalesce(octet_length(checkpoint), 0) <= ` + sqlstore.SmallBytes + ` THEN `
	returning = ` RETURNING ` + fixedColumns + `, ` + ifSmall + `payload END, ` + ifSmall + `checkpoint END, NULL`

	claimOneKind   = grantLease + ` WHERE ctid = ANY (ARRAY(` + lockOneKind + `))` + returning
	claimManyKinds = grantLease + ` WHERE ctid = ANY (ARRAY(` + lockManyKinds + `))` + returning
	claimAgain     = `UPDATE {schema}.belfry_tasks SET expires_at = statement_timestamp() + $4::interval
		WHERE state = 2 AND wake_at IS NOT NULL AND queue = $1 AND kind = ANY ($2) AND version = $3` + returning
)

func (s *taskStore) Claim(ctx context.Context, c workload.Claim) ([]record, error) {
	f := s.fronts.take(&c)
	records, err := s.claimFrom(ctx, c, f)
	switch {
	case err != nil || c.Again:
	case len(records) > 0 && len(records) == c.Limit:
		s.fronts.advance(&c, f, &records[len(records)-1])
	case f.id.Valid: // what it leapt over may be all that is left
		var more []record
		c.Limit -= len(records)
		if more, err = s.claimFrom(ctx, c, front{}); err != nil {
			return nil, err
		}
		return sqlstore.Claimed(ctx, s, append(more, records...))
	}
	return records, err
}

func (s *taskStore) claimFrom(ctx context.Context, c workload.Claim, f front) ([]record, error) {
	highest, lowest, from := f.ranges()
	claim := statement{sql: claimManyKinds, args: []any{
		c.Queue, c.Kinds, c.Version, c.Lease.Round(time.Microsecond), c.Owner, c.Limit, highest, lowest, from,
	}}
	if c.Again {
		claim.sql, claim.args = claimAgain, claim.args[:4]
	} else if len(c.Kinds) == 1 {
		claim.sql = claimOneKind
	}
	claimed := newScanner()
	claim.each = claimed.scan
	if err := s.write(ctx, nil, claim); err != nil {
		return nil, err
	}
	return sqlstore.Claimed(ctx, s, claimed.records)
}
