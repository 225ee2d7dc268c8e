package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	pingAfter   = time.Second // of idleness
	pingTimeout = 2 * time.Second

	slowCallAfter = 2 * time.Second // of a call without an answer; see seekNewPrimary

	// minCallTime is how long a call may go on although its context has ended. Interrupting a call
	// costs its connection, and another to cancel it on, so this also bounds the rate of new ones.
	minCallTime = time.Second
)

// connPool holds Belfry's own connections.
type connPool struct {
	pgx         *pgxpool.Pool
	lanes       *lanes
	primary     *primary
	direct      bool // no pooler shares the connections, so they can hold session state
	readOnly    bool
	beforeClose func(*pgx.Conn) // the user's hook, or nil
	checking    atomic.Bool     // see seekNewPrimary
}

// connState is what Belfry knows of a connection. Only the goroutine that has the connection uses it.
type connState struct {
	term         context.Context // see primary
	lastUsed     time.Time
	canceledWait bool // see noteCanceledWait

	keepsSettings bool // see session.go
}

func stateOf(conn *pgconn.PgConn) *connState {
	const key = "belfry"
	state, ok := conn.CustomData()[key].(*connState)
	if !ok {
		state = &connState{}
		conn.CustomData()[key] = state
	}
	return state
}

// openPool checks the server that the user's pool leads to, and returns a pool of connections like
// its own. It calls connected for each new one.
func openPool(ctx context.Context, theirs *pgxpool.Config, o Options, connected func(context.Context, *pgx.Conn)) (*connPool, error) {
	size := cmp.Or(o.MaxConns, defaultMaxConns)
	p := &connPool{lanes: newLanes(size), primary: newPrimary(), readOnly: o.ReadOnly, beforeClose: theirs.BeforeClose}
	// This mode has binary parameters and one round trip, but names no prepared statement.
	settings := poolSettings{size: int32(size), mode: pgx.QueryExecModeCacheDescribe, validate: p.validate, afterConnect: checkEncoding}
	err := p.probe(ctx, theirs, settings, o.Endpoint)
	if errors.Is(err, errReadOnlyServer) {
		p.primary.settleForStandby()
		err = p.probe(ctx, theirs, settings, o.Endpoint)
	}
	if err != nil {
		return nil, err
	}

	if p.direct { // which saves parsing, and planning where a statement asks for that
		settings.mode = pgx.QueryExecModeCacheStatement
	}
	settings.afterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		ctx, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		if err := p.prepareSession(ctx, conn); err != nil {
			return err
		}
		connected(ctx, conn)
		stateOf(conn.PgConn()).lastUsed = time.Now()
		return nil
	}
	p.pgx, err = derivePool(ctx, theirs, settings)
	return p, err
}

// probe makes a first connection, and settles p.direct.
func (p *connPool) probe(ctx context.Context, theirs *pgxpool.Config, s poolSettings, endpoint Endpoint) error {
	pool, err := derivePool(ctx, theirs, s)
	if err != nil {
		return err
	}
	defer pool.Close()
	return pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) (err error) {
		p.direct = endpoint == DirectEndpoint
		if endpoint == DetectEndpoint {
			p.direct, err = isDirect(ctx, conn.Conn())
		}
		return err
	})
}

func (p *connPool) validate(ctx context.Context, conn *pgconn.PgConn) (err error) {
	if p.readOnly { // any server will do
		stateOf(conn).term = context.Background()
		return nil
	}
	stateOf(conn).term, err = p.primary.validate(ctx, conn)
	return err
}

func (p *connPool) prepareSession(ctx context.Context, conn *pgx.Conn) error {
	if err := checkEncoding(ctx, conn); err != nil || !p.direct {
		return err
	}
	// The user's hook may have subscribed to notifications, which would pile up here unread.
	setup := "UNLISTEN *; SET plan_cache_mode = force_custom_plan"
	if p.readOnly {
		setup += "; SET default_transaction_read_only = on"
	}
	_, err := conn.Exec(ctx, setup)
	return err
}

// use lends fn a connection. fn must use the context that it is given, which may outlast ctx a
// little: see callContext.
func (p *connPool) use(ctx context.Context, in lane, fn func(context.Context, *pgx.Conn) error) error {
	place, err := p.lanes.enter(ctx, in)
	if err != nil {
		return err
	}
	defer place.leave()
	call, interrupt := callContext(ctx, place.waited)
	defer interrupt(nil)

	conn, err := p.acquire(call)
	if err == nil {
		err = p.run(call, interrupt, conn, fn)
	}
	if err != nil && call.Err() != nil {
		return fmt.Errorf("the call was interrupted: %w", context.Cause(call))
	}
	return err
}

// callContext returns a context that ends when ctx does, but not before the call has had
// minCallTime. A deadline is also put off by the time that the call spent waiting for its place.
func callContext(ctx context.Context, waited time.Duration) (context.Context, context.CancelCauseFunc) {
	began := time.Now()
	call, interrupt := context.WithCancelCause(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		grace := minCallTime - time.Since(began)
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			grace = max(grace, waited)
		}
		select {
		case <-time.After(grace):
			interrupt(ctx.Err())
		case <-call.Done():
		}
	})
	return call, func(cause error) {
		stop()
		interrupt(cause)
	}
}

// acquire returns a connection that is likely to work. When one is dead the others usually are too,
// and trying each in turn would take seconds, so all are replaced at once.
func (p *connPool) acquire(ctx context.Context) (*pgxpool.Conn, error) {
	for {
		conn, err := p.pgx.Acquire(ctx)
		if err != nil {
			return nil, err
		}
		state := stateOf(conn.Conn().PgConn())
		if state.term.Err() != nil {
			p.discard(conn)
			continue
		}
		if time.Since(state.lastUsed) < pingAfter || ping(ctx, conn) == nil {
			return conn, nil
		}
		p.discard(conn)
		if ctx.Err() == nil {
			p.pgx.Reset()
		}
	}
}

func ping(ctx context.Context, conn *pgxpool.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	return conn.Ping(ctx)
}

var errPrimaryChanged = errors.New("the server is no longer the primary")

// run calls fn, and then keeps or discards the connection.
func (p *connPool) run(ctx context.Context, interrupt context.CancelCauseFunc, conn *pgxpool.Conn, fn func(context.Context, *pgx.Conn) error) error {
	defer conn.Release()
	session := conn.Conn().PgConn()
	state := stateOf(session)
	state.canceledWait = false
	stop := context.AfterFunc(state.term, func() { interrupt(errPrimaryChanged) })
	watch := time.AfterFunc(slowCallAfter, func() { p.seekNewPrimary(ctx) })
	err := fn(ctx, conn.Conn())
	watch.Stop()
	stop()

	if err != nil && !session.IsClosed() && session.TxStatus() != 'I' {
		_, _ = conn.Exec(ctx, "ROLLBACK") // or else the pool closes the connection
	}
	if p.foundReadOnly(session, err) {
		p.primary.stepDown(state.term)
	}
	if sqlState(err) == readOnlyTransaction && !p.readOnly {
		err = fmt.Errorf("%w: %w", errReadOnlyServer, err)
	}
	if err == nil && state.canceledWait {
		err = errCanceledWait
	}
	state.lastUsed = time.Now()
	if session.IsClosed() {
		p.discard(conn)
	}
	return err
}

// seekNewPrimary runs until a slow call ends. A primary that has vanished never answers,
// and the call would wait out its whole timeout. It is enough to borrow another connection: a dead
// one is replaced, and a new one that reaches another server ends the term, and with it the call.
func (p *connPool) seekNewPrimary(call context.Context) {
	for call.Err() == nil {
		if p.checking.CompareAndSwap(false, true) {
			_ = p.use(call, guardLane, func(context.Context, *pgx.Conn) error { return nil })
			p.checking.Store(false)
		}
		select {
		case <-time.After(slowCallAfter):
		case <-call.Done():
		}
	}
}

// foundReadOnly reports whether a call shows that its server has stopped taking writes. A direct
// connection is told of that even if it only reads.
func (p *connPool) foundReadOnly(session *pgconn.PgConn, err error) bool {
	if p.readOnly {
		return false
	}
	told := p.direct && session.ParameterStatus("default_transaction_read_only") == "on"
	return sqlState(err) == readOnlyTransaction || told && p.primary.required()
}

// discard closes a connection, and frees its place at once. The pool would keep the place taken
// for up to 15 s, while pgx tries to cancel the query.
func (p *connPool) discard(conn *pgxpool.Conn) { p.closeConn(conn.Hijack()) }

func (p *connPool) closeConn(conn *pgx.Conn) {
	if p.beforeClose != nil {
		p.beforeClose(conn)
	}
	ctx, cancel := context.WithTimeout(context.Background(), pingTimeout)
	defer cancel()
	_ = conn.Close(ctx) // the socket is closed even if this fails
}

// useAlone gives fn a connection for long work, which takes no place in the pool. It is closed if
// its server stops being the primary.
func (p *connPool) useAlone(ctx context.Context, fn func(*pgx.Conn) error) error {
	place, err := p.lanes.enter(ctx, ordinaryLane)
	if err != nil {
		return err
	}
	pooled, err := p.acquire(ctx)
	if err != nil {
		place.leave()
		return err
	}
	conn := pooled.Hijack()
	place.leave()
	defer p.closeConn(conn)

	socket := conn.PgConn().Conn()
	stop := context.AfterFunc(stateOf(conn.PgConn()).term, func() { _ = socket.Close() })
	defer stop()
	return fn(conn)
}
