package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/postgres"
	"github.com/belfry-go/belfry/redisguard"
	"github.com/belfry-go/belfry/sqlite"
	"github.com/belfry-go/belfry/workload"
)

// backend is what differs between SQLite, PostgreSQL and Redis.
type backend interface {
	// plan says which migrations the store lacks. It changes nothing.
	plan(ctx context.Context) (migrationPlan, error)

	// open returns a nil Store if the backend cannot hold tasks.
	open(ctx context.Context, mode access) (belfry.Guard, workload.Store, error)

	close()
}

type migrationPlan struct {
	where   string   // the file or the schema, for messages
	schema  string   // on PostgreSQL, the one that was named or found
	missing bool     // there is no such file or schema
	begin   string   // the statement that begins each script's transaction
	setup   string   // SQL that must come before the first script, if any
	scripts []string // that are still to apply
	latest  int      // the version of the tables after them; 0 if the store has no tables
}

type sqliteBackend struct {
	path, prefix string
	db           *sqlite.DB
}

func (b *sqliteBackend) plan(ctx context.Context) (migrationPlan, error) {
	options := sqlite.Options{Prefix: b.prefix}
	all := sqlite.Migrations(options)
	plan := migrationPlan{where: fmt.Sprintf("SQLite file %q", b.path), begin: "BEGIN", scripts: all, latest: len(all)}
	_, err := os.Stat(b.path)
	if errors.Is(err, fs.ErrNotExist) {
		plan.missing = true
		return plan, nil
	}
	plan.scripts, err = sqlite.PendingMigrations(ctx, b.path, options)
	return plan, err
}

func (b *sqliteBackend) open(ctx context.Context, mode access) (belfry.Guard, workload.Store, error) {
	db, err := sqlite.Open(ctx, b.path, sqlite.Options{Prefix: b.prefix, ReadOnly: mode == readOnly, SkipMigrations: mode != migrating})
	if err != nil {
		return nil, nil, err
	}
	b.db = db
	return db.Guard(), db.Tasks(), nil
}

func (b *sqliteBackend) close() {
	if b.db != nil {
		b.db.Close()
	}
}

type postgresBackend struct {
	pool   *pgxpool.Pool
	schema string
	db     *postgres.DB
}

func connectPostgres(ctx context.Context, address, schema string) (backend, error) {
	pool, err := pgxpool.New(ctx, address)
	if err != nil {
		return nil, err
	}
	return &postgresBackend{pool: pool, schema: schema}, nil
}

// describeSchema selects the schema $1, or if that is empty the one that postgres.Open would choose.
// With it come whether it is missing, and all the schemas that have Belfry's tables.
const describeSchema = `SELECT chosen, NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = chosen),
	ARRAY(SELECT schemaname::text FROM pg_tables WHERE tablename = 'belfry_migrations' ORDER BY 1)
FROM coalesce(
	nullif($1::text, ''),
	(SELECT n.nspname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = to_regclass('belfry_migrations')),
	current_schema()) AS chosen`

func (b *postgresBackend) plan(ctx context.Context) (plan migrationPlan, err error) {
	options := postgres.Options{Schema: b.schema}
	plan.begin = "BEGIN ISOLATION LEVEL READ COMMITTED"
	plan.latest = len(postgres.Migrations(options))
	plan.scripts, err = postgres.PendingMigrations(ctx, b.pool, options)
	if err != nil {
		return plan, err
	}

	var withTables []string
	row := b.pool.QueryRow(ctx, describeSchema, pgx.QueryExecModeExec, b.schema) // this mode suits PgBouncer
	if err := row.Scan(&plan.schema, &plan.missing, &withTables); err != nil {
		return plan, err
	}
	plan.where = fmt.Sprintf("schema %q in PostgreSQL database %q", plan.schema, b.pool.Config().ConnConfig.Database)
	if plan.missing {
		plan.setup = "CREATE SCHEMA " + pgx.Identifier{plan.schema}.Sanitize() + ";"
	}

	// Most likely --schema was forgotten. A second set of tables would look like a successful migration.
	if b.schema == "" && len(plan.scripts) == plan.latest && len(withTables) > 0 {
		var flags []string
		for _, schema := range withTables {
			flags = append(flags, fmt.Sprintf("--schema %q", schema))
		}
		return plan, fmt.Errorf("the %s has none of Belfry's tables, but another schema does: give %s\n"+
			"To create a separate set, run: belfry migrate --schema %q", plan.where, strings.Join(flags, " or "), plan.schema)
	}
	return plan, nil
}

func (b *postgresBackend) open(ctx context.Context, mode access) (belfry.Guard, workload.Store, error) {
	db, err := postgres.Open(ctx, b.pool, postgres.Options{Schema: b.schema, ReadOnly: mode == readOnly, SkipMigrations: mode != migrating})
	if err != nil {
		return nil, nil, err
	}
	b.db = db
	return db.Guard(), db.Tasks(), nil
}

func (b *postgresBackend) close() {
	if b.db != nil {
		b.db.Close()
	}
	b.pool.Close()
}

type redisBackend struct {
	client redis.UniversalClient
	prefix string
}

func connectRedis(ctx context.Context, address, prefix string) (backend, error) {
	options, err := redis.ParseURL(address)
	var malformed *url.Error
	if errors.As(err, &malformed) {
		err = malformed.Err // without the URL
	}
	if err != nil {
		return nil, fmt.Errorf("the Redis URL is wrong: %w", err)
	}
	options.ContextTimeoutEnabled = true
	client := redis.NewClient(options)

	const connectTimeout = 10 * time.Second
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if err := client.Ping(ctx).Err(); err != nil {
		client.Close()
		return nil, fmt.Errorf("Redis at %s: %w", options.Addr, err)
	}
	// One node of a cluster has only some of the keys, and would list only those. Other servers refuse this call.
	if client.ClusterSlots(ctx).Err() != nil {
		return &redisBackend{client, prefix}, nil
	}
	client.Close()
	cluster := redis.NewClusterClient(&redis.ClusterOptions{
		Addrs: []string{options.Addr}, Username: options.Username, Password: options.Password, TLSConfig: options.TLSConfig,
		DialTimeout: options.DialTimeout, ReadTimeout: options.ReadTimeout, WriteTimeout: options.WriteTimeout, ContextTimeoutEnabled: true,
	})
	return &redisBackend{cluster, prefix}, nil
}

func (b *redisBackend) plan(context.Context) (migrationPlan, error) { return migrationPlan{}, nil }

func (b *redisBackend) open(context.Context, access) (belfry.Guard, workload.Store, error) {
	return redisguard.New(b.client, redisguard.Options{Prefix: b.prefix}), nil, nil
}

func (b *redisBackend) close() { b.client.Close() }
