package postgres

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

var errReadOnlyServer = errors.New("the server is a standby or read-only, and Belfry needs the primary")

// seekPrimaryFor is how long a refused write makes a DB that was opened on a standby insist on a
// primary. It outlasts the longest pause between two tries of a write.
const seekPrimaryFor = 10 * time.Second

// primary follows the server that takes writes, through failovers and switchovers.
//
// New connections to a read-only server are refused, so that pgx tries the next host, and so that
// reads do not go on from a server that has been left behind. The exception is a DB that has never
// seen a primary, which may be there only to read.
type primary struct {
	mu           sync.Mutex
	allowStandby bool
	refusedAt    time.Time // when a write was last refused
	startedAt    string    // of the latest primary, which tells it from the next

	// term ends when the server that the connections lead to is known not to be the primary any more.
	term    context.Context
	endTerm context.CancelFunc
}

func newPrimary() *primary {
	p := &primary{}
	p.term, p.endTerm = context.WithCancel(context.Background())
	return p
}

// settleForStandby lets connections reach a read-only server, until one finds a primary.
func (p *primary) settleForStandby() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.allowStandby = true
}

// required reports whether connections must reach a primary.
func (p *primary) required() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return !p.allowStandby || time.Since(p.refusedAt) < seekPrimaryFor
}

// validate checks a new connection, and returns the term that it belongs to.
func (p *primary) validate(ctx context.Context, conn *pgconn.PgConn) (term context.Context, err error) {
	// The parameters that a connection reports would not do, since a pooler repeats old ones.
	const describe = "SELECT current_setting('transaction_read_only'), extract(epoch FROM pg_postmaster_start_time())"
	results, err := conn.Exec(ctx, describe).ReadAll()
	if err != nil {
		return nil, err
	}
	row := results[0].Rows[0]
	readOnly, startedAt := string(row[0]) == "on", string(row[1])
	if readOnly && p.required() {
		return nil, errReadOnlyServer
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if !readOnly && startedAt != p.startedAt {
		p.allowStandby, p.startedAt = false, startedAt
		p.nextTermLocked()
	}
	return p.term, nil
}

// stepDown notes that the server of the given term has turned out to be read-only.
func (p *primary) stepDown(term context.Context) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if term == p.term {
		p.refusedAt = time.Now()
		p.nextTermLocked()
	}
}

func (p *primary) nextTermLocked() {
	p.endTerm()
	p.term, p.endTerm = context.WithCancel(context.Background())
}
