//go:build unix

package faulttest

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib" // the driver "pgx"
	"github.com/redis/go-redis/v9"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/testserver"
	"github.com/belfry-go/belfry/postgres"
	"github.com/belfry-go/belfry/redisguard"
	"github.com/belfry-go/belfry/sqlite"
	"github.com/belfry-go/belfry/workload"
)

// Kind is a kind of store.
type Kind string

// Every kind keeps the writes that it has acknowledged across a crash.
const (
	SQLite       Kind = "sqlite"
	Postgres     Kind = "postgres"
	PgBouncer    Kind = "pgbouncer"
	Redis        Kind = "redis"
	RedisCluster Kind = "cluster"
)

// Kinds lists them all, and SQLKinds those that hold tasks.
var (
	Kinds    = []Kind{SQLite, Postgres, PgBouncer, Redis, RedisCluster}
	SQLKinds = Kinds[:3]
)

// Store is a running store.
type Store struct {
	Address
	Servers []*testserver.Server // for PgBouncer, PostgreSQL comes first
}

// Address tells a process how to reach a store.
type Address struct {
	Kind  Kind
	Path  string            // of an SQLite file
	Addrs []string          // of the servers that clients talk to
	Via   map[string]string // the proxy for each of them, if any

	Schema string // of PostgreSQL; empty for the default
}

// Another returns the address of another empty store of tasks, on the same servers.
func (a Address) Another(t testing.TB) Address {
	a.Path, a.Schema = filepath.Join(t.TempDir(), "belfry.db"), fmt.Sprint("store", rand.Uint32())
	return a
}

// StartStore starts an empty store, which lasts until the end of the test.
func StartStore(t testing.TB, kind Kind) *Store {
	t.Helper()
	s := &Store{Address: Address{Kind: kind}}
	add := func(server *testserver.Server, err error) {
		testserver.Check(t, err)
		t.Cleanup(server.Close)
		s.Servers, s.Addrs = append(s.Servers, server), []string{server.Addr}
	}
	switch kind {
	case SQLite:
		s.Path = filepath.Join(t.TempDir(), "belfry.db")
	case Postgres, PgBouncer:
		add(testserver.StartPostgres())
		if kind == PgBouncer {
			add(testserver.StartPgBouncer(s.Servers[0]))
		}
	case Redis:
		add(testserver.StartRedis(testserver.DurableRedis...))
	case RedisCluster:
		cluster, err := testserver.StartRedisCluster(testserver.DurableRedis...)
		testserver.Check(t, err)
		t.Cleanup(cluster.Close)
		s.Servers, s.Addrs = cluster, cluster.Addrs()
	}
	return s
}

// OnEach runs test as a subtest for each kind of store. They run all at once, unlike parallel
// tests, as they mostly wait.
func OnEach(t *testing.T, kinds []Kind, test func(*testing.T, *Store)) {
	var wg sync.WaitGroup
	for _, kind := range kinds {
		wg.Go(func() { t.Run(string(kind), func(t *testing.T) { test(t, StartStore(t, kind)) }) })
	}
	wg.Wait()
}

// Client is a connection to a store. One of SQLite, Postgres and Redis is set.
type Client struct {
	SQLite   *sqlite.DB
	Postgres *postgres.DB
	Pool     *pgxpool.Pool // the application's, beside Postgres
	Redis    redis.UniversalClient
	Guard    belfry.Guard

	// Of SQLite and Postgres.
	Tasks workload.Store
	SQL   *sql.DB // the application's

	closer io.Closer
}

// Connect opens the store with default options.
func (a Address) Connect(ctx context.Context) (c *Client, err error) {
	c = new(Client)
	via := func(addr string) string { return cmp.Or(a.Via[addr], addr) }
	switch a.Kind {
	case SQLite:
		c.SQLite, err = sqlite.Open(ctx, a.Path, sqlite.Options{})
		if err != nil {
			return nil, err
		}
		c.SQL = must(sql.Open("sqlite", a.Path+"?_txlock=immediate&_pragma=busy_timeout(500)"))
		c.Guard, c.Tasks, c.closer = c.SQLite.Guard(), c.SQLite.Tasks(), c.SQLite
		return c, nil
	case Postgres, PgBouncer:
		url := testserver.PostgresURL(via(a.Addrs[0]))
		if a.Kind == PgBouncer { // which loses the application's prepared statements
			url += "&default_query_exec_mode=exec"
		}
		c.Pool = must(pgxpool.New(ctx, url))
		c.Postgres, err = postgres.Open(ctx, c.Pool, postgres.Options{Schema: a.Schema})
		if err != nil {
			c.Pool.Close()
			return nil, err
		}
		c.SQL = must(sql.Open("pgx", url))
		c.Guard, c.Tasks, c.closer = c.Postgres.Guard(), c.Postgres.Tasks(), c.Postgres
		return c, nil
	case Redis:
		c.Redis = redis.NewClient(&redis.Options{Addr: via(a.Addrs[0])})
	case RedisCluster:
		c.Redis = redis.NewClusterClient(&redis.ClusterOptions{Addrs: a.Addrs, NewClient: func(o *redis.Options) *redis.Client {
			o.Addr = via(o.Addr)
			return redis.NewClient(o)
		}})
	default:
		return nil, errors.New("no such kind of store: " + string(a.Kind))
	}
	c.Guard, c.closer = redisguard.New(c.Redis, redisguard.Options{}), c.Redis
	return c, nil
}

// Close closes the connection.
func (c *Client) Close() error {
	if c.SQL != nil {
		c.SQL.Close()
	}
	if c.Pool != nil {
		c.Pool.Close()
	}
	return c.closer.Close()
}

// InTx runs query and then fn in a transaction of the application's, and commits it unless either
// fails. On PostgreSQL it takes pgx or database/sql, at random.
func (c *Client) InTx(ctx context.Context, query string, fn func(workload.Tx) error) error {
	if c.Postgres != nil && rand.N(2) == 0 {
		return pgx.BeginFunc(ctx, c.Pool, func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, query); err != nil {
				return err
			}
			return fn(c.Postgres.Tx(tx))
		})
	}
	tx, err := c.SQL.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if _, err := tx.ExecContext(ctx, query); err != nil {
		return err
	}
	if c.Postgres != nil {
		err = fn(c.Postgres.SQLTx(tx))
	} else {
		err = fn(c.SQLite.Tx(tx))
	}
	if err != nil {
		return err
	}
	return tx.Commit()
}
