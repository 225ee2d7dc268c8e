package postgres

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/belfry-go/belfry/internal/sqlstore"
	"github.com/belfry-go/belfry/workload/driver"
)

// Claim takes one round trip as a rule. claimThroughGates decides whether the statement needs the parts
// for gates, and claimOnce sends it (claim_sql.go), with its parameters (claim_params.go), followed by
// the reading of the tasks that it took.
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
	sqlstore.SortClaimed(claimed.Records)
	claimed.Truncated = !c.Again && c.MaxBytes > 0 && bytesOf(claimed.Records) >= c.MaxBytes
	if len(claimed.Records) > 0 {
		s.totals.noteWrites(len(claimed.Records))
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
	params := newClaimParams(&c, from)
	shape := claimShape{
		only:      c.Queues[0].Only != "",
		manyKinds: slices.ContainsFunc(c.Queues, func(q driver.QueueClaim) bool { return len(q.Kinds) > 1 }),
		gates:     gates,
	}
	claimed := newClaimedRows()
	take := statement{sql: sqlstore.TextOf(shape), args: valuesOf(params.list(shape)), each: claimed.scanIDs(&reports)}

	var b pgx.Batch
	if gates {
		s.queueWrite(&b, statement{sql: lockGates, args: []any{queueNames(&c)}}, take)
	} else {
		s.queueWrite(&b, take)
	}
	s.queueClaimed(&b, claimed, &c)
	if err := s.sendAndRefresh(ctx, from, &b, params.sources); err != nil {
		return nil, nil, err
	}
	records, err := s.completeClaimed(ctx, claimed, &c)
	return records, reports, err
}

func queueNames(c *driver.Claim) []string {
	return column(c.Queues, func(q *driver.QueueClaim) string { return q.Queue })
}

// claimedRows is the tasks that a claim took. Their IDs come before its commit, and their records after.
type claimedRows struct {
	ids []byte // one after another
	*scanner
}

const idBytes = 16

func newClaimedRows() *claimedRows {
	claimed := &claimedRows{scanner: newScanner()}
	claimed.into = append(claimed.into, &claimed.tid)
	return claimed
}

// scanIDs returns a statement's each, for the columns of noteClaimed and any others.
func (c *claimedRows) scanIDs(others ...any) func(pgx.Row) error {
	return func(row pgx.Row) error {
		err := row.Scan(append([]any{nil, &c.ids}, others...)...)
		c.records = make([]record, 0, len(c.ids)/idBytes)
		return err
	}
}

// queueClaimed adds to b, after a claim's commit, the reading of the records that it took.
func (s *taskStore) queueClaimed(b *pgx.Batch, claimed *claimedRows, c *driver.Claim) {
	s.queueLookups(b)
	s.queue(b, statement{sql: selectClaimed, args: []any{c.Version}, each: claimed.collect})
	if !s.db.direct { // the session is not Belfry's own
		b.Queue(forgetClaimed)
	}
}

// completeClaimed returns the claim's records. It looks again for any that was written, say by a request
// to cancel it, in the instant between the commit and the reading.
func (s *taskStore) completeClaimed(ctx context.Context, claimed *claimedRows, c *driver.Claim) ([]record, error) {
	if len(claimed.records)*idBytes == len(claimed.ids) {
		return claimed.records, nil
	}
	var ids []driver.TaskID
	for id := range slices.Chunk(claimed.ids, idBytes) {
		ids = append(ids, sqlstore.TaskID(id))
	}
	records, _, err := s.Get(ctx, ids, driver.WithPayload|driver.WithCheckpoint)
	return slices.DeleteFunc(records, func(r record) bool { return r.State != driver.Running || r.Owner != c.Owner }), err
}

// claimAgain answers a claim whose first reply was lost.
func (s *taskStore) claimAgain(ctx context.Context, c driver.Claim) (driver.Claimed, error) {
	from, err := s.currentCursors(ctx)
	if err != nil {
		return driver.Claimed{}, err
	}
	var b pgx.Batch
	claimed, args := newClaimedRows(), from.wakeArgs(c.Lease.Round(time.Microsecond), c.Version, queueNames(&c))
	s.queueWrite(&b, statement{sql: renewClaimed, args: args, each: claimed.scanIDs()})
	s.queueClaimed(&b, claimed, &c)
	if err := s.send(ctx, &b); err != nil {
		return driver.Claimed{}, err
	}
	records, err := s.completeClaimed(ctx, claimed, &c)
	return driver.Claimed{Records: records}, err
}

func bytesOf(records []record) int {
	bytes := 0
	for i := range records {
		bytes += len(records[i].Payload) + len(records[i].Checkpoint)
	}
	return bytes
}
