package postgres

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	connectTimeout  = 5 * time.Second // without one, a host that has vanished takes up a place for minutes
	cachedQueries   = 256
	maxConnectTotal = 30 * time.Second // for all the hosts of a connection string
)

// poolSettings is what Belfry decides about a pool of its own. The rest comes from the user's.
type poolSettings struct {
	size int32
	mode pgx.QueryExecMode

	// Each runs after the user's hook of the same kind.
	validate     func(context.Context, *pgconn.PgConn) error
	afterConnect func(context.Context, *pgx.Conn) error
}

// derivePool returns a pool that connects as the user's does: with its addresses, credentials,
// dialer, tracer, lifetimes, and hooks for connecting and closing.
//
// It leaves out the hooks for lending a connection, which are written for the application's own
// queries and may reset the session. It also replaces the handlers for notices, notifications and
// canceled contexts, since Belfry relies on each of them.
func derivePool(ctx context.Context, theirs *pgxpool.Config, s poolSettings) (*pgxpool.Pool, error) {
	afterConnect := func(ctx context.Context, conn *pgx.Conn) error {
		if theirs.AfterConnect != nil {
			if err := theirs.AfterConnect(ctx, conn); err != nil {
				return err
			}
		}
		return s.afterConnect(ctx, conn)
	}
	if theirs.New2Options != nil {
		options := new2Options(theirs.New2Options.Copy(), s)
		options.AfterConnect = afterConnect
		return pgxpool.New2(ctx, theirs.ConnString(), options)
	}

	config := theirs.Copy()
	config.MaxConns, config.MinConns, config.MinIdleConns = s.size, 0, 0
	config.BeforeAcquire = nil //nolint:staticcheck // it is deprecated, but users may still set it
	config.PrepareConn, config.AfterRelease, config.ShouldPing = nil, nil, neverPing
	config.AfterConnect = afterConnect
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, connectTimeout)
	config.BeforeConnect = func(ctx context.Context, c *pgx.ConnConfig) error {
		if theirs.BeforeConnect != nil {
			if err := theirs.BeforeConnect(ctx, c); err != nil {
				return err
			}
		}
		adjustConnConfig(c, s)
		return nil
	}
	return pgxpool.NewWithConfig(ctx, config)
}

func adjustConnConfig(c *pgx.ConnConfig, s poolSettings) {
	c.DefaultQueryExecMode = s.mode
	c.StatementCacheCapacity, c.DescriptionCacheCapacity = cachedQueries, cachedQueries
	c.OnNotice, c.OnNotification, c.BuildContextWatcherHandler = noteCanceledWait, nil, interruptByDeadline
	theirs := c.ValidateConnect
	c.ValidateConnect = func(ctx context.Context, conn *pgconn.PgConn) error {
		if theirs != nil {
			if err := theirs(ctx, conn); err != nil {
				return err
			}
		}
		return s.validate(ctx, conn)
	}
}

// new2Options makes the same changes for a pool from pgxpool.New2, whose settings have other types.
func new2Options(o pgxpool.Options, s poolSettings) pgxpool.Options {
	none, cached, timeout := int32(0), cachedQueries, maxConnectTotal
	o.MaxConns, o.MinConns, o.MinIdleConns = s.size, &none, &none
	o.PrepareConn, o.AfterRelease, o.ShouldPing = nil, nil, neverPing
	o.ConnectTimeout = cmp.Or(o.ConnectTimeout, &timeout)

	c := &o.Connection
	c.DefaultQueryExecMode = &s.mode
	c.StatementCacheCapacity, c.DescriptionCacheCapacity = &cached, &cached
	c.OnNotice, c.OnNotification, c.BuildContextWatcherHandler = noteCanceledWait, nil, interruptByDeadline
	theirs := c.ValidateConnect
	c.ValidateConnect = func(ctx context.Context, conn *pgconn.PgConn, info pgconn.ConnectionInfo) error {
		if theirs != nil {
			if err := theirs(ctx, conn, info); err != nil {
				return err
			}
		}
		return s.validate(ctx, conn)
	}
	return o
}

// neverPing leaves the check of idle connections to connPool.acquire.
func neverPing(context.Context, pgxpool.ShouldPingParams) bool { return false }

// interruptByDeadline is pgx's default. The alternative, a cancel request, can make the server
// report success for a commit that its synchronous standby does not have.
func interruptByDeadline(conn *pgconn.PgConn) ctxwatch.Handler {
	return &pgconn.DeadlineContextWatcherHandler{Conn: conn.Conn()}
}

// checkEncoding refuses a database that cannot hold every name, and makes the session speak UTF-8
// whatever the role's default is. SQL_ASCII stores bytes as they come, so it holds any text.
func checkEncoding(ctx context.Context, conn *pgx.Conn) error {
	encoding := conn.PgConn().ParameterStatus("server_encoding")
	if encoding != "UTF8" && encoding != "SQL_ASCII" {
		return fmt.Errorf("the database's encoding is %s, which cannot hold all text: use a database created with ENCODING 'UTF8'", encoding)
	}
	if conn.PgConn().ParameterStatus("client_encoding") == "UTF8" {
		return nil
	}
	_, err := conn.Exec(ctx, "SET client_encoding = 'UTF8'")
	return err
}

// isDirect reports whether conn reaches the server itself. A pooler makes up the process ID that it
// gives a client.
func isDirect(ctx context.Context, conn *pgx.Conn) (direct bool, err error) {
	err = conn.QueryRow(ctx, "SELECT pg_backend_pid() = $1::int8", conn.PgConn().PID()).Scan(&direct)
	return direct, err
}
