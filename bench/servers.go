package main

import (
	"crypto/rand"
	"database/sql"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"

	"github.com/belfry-go/belfry/internal/testserver"
)

// roundTrip is what the proxy adds in the rows at a distance.
const roundTrip = 2 * time.Millisecond

// site tells a measurement where its servers are.
type site struct {
	Database     database
	DurableRedis string // with appendfsync always
	PlainRedis   string // without persistence

	// Near is the same servers without the proxy, for filling and checking. It is nil on loopback.
	Near *site
}

func (s site) near() site {
	if s.Near != nil {
		return *s.Near
	}
	return s
}

// database is a PostgreSQL URL, or the path of an SQLite file. Commits to either are durable.
type database string

func (d database) isPostgres() bool { return strings.HasPrefix(string(d), "postgres://") }

// open returns a handle on either kind of database.
func (d database) open() *sql.DB {
	if d.isPostgres() {
		return must(sql.Open("pgx", string(d)))
	}
	const settings = "?_txlock=immediate&_pragma=busy_timeout(10000)&_pragma=journal_mode(wal)&_pragma=synchronous(full)"
	return must(sql.Open("sqlite", string(d)+settings))
}

// pool returns a pool of 32 connections to PostgreSQL, as each peer and each application has.
func (d database) pool() *pgxpool.Pool {
	return must(pgxpool.New(background, string(d)+"&pool_max_conns=32"))
}

func (d database) exec(query string) {
	db := d.open()
	defer db.Close()
	must(db.Exec(query))
}

// analyze gives PostgreSQL fresh statistics. It passes over the catalog, which would take longest.
func (d database) analyze() { d.forEachTable("ANALYZE %s") }

// analyzeForTheLastTime keeps autovacuum from bringing the statistics up to date during a long fill.
func (d database) analyzeForTheLastTime() {
	d.analyze()
	d.forEachTable("ALTER TABLE %s SET (autovacuum_enabled = false)")
}

func (d database) forEachTable(format string) {
	if d.isPostgres() {
		d.exec(`DO $$ DECLARE t regclass; BEGIN
			FOR t IN SELECT relid FROM pg_stat_user_tables LOOP EXECUTE format('` + format + `', t); END LOOP;
		END $$`)
	}
}

// settle leaves PostgreSQL no work to catch up with after a large fill.
func (d database) settle() {
	if d.isPostgres() {
		d.exec("VACUUM ANALYZE")
		d.exec("CHECKPOINT")
	}
}

// servers is what all the measurements share. The zero value starts them when they are first needed.
type servers struct {
	folder                             string // of the SQLite files
	postgres, durableRedis, plainRedis string // addresses
	farPostgres, farRedis              string // proxies to the first two
	closers                            []func()
}

func (s *servers) start() {
	// Four processes of River may open 32 connections each.
	s.postgres = s.keep(testserver.StartPostgres("max_connections=300"))
	s.durableRedis = s.keep(testserver.StartRedis(testserver.DurableRedis...))
	s.plainRedis = s.keep(testserver.StartRedis())
	s.farPostgres, s.farRedis = s.proxy(s.postgres), s.proxy(s.durableRedis)
}

func (s *servers) keep(server *testserver.Server, err error) (addr string) {
	check(err)
	s.closers = append(s.closers, server.Close)
	return server.Addr
}

func (s *servers) proxy(target string) (addr string) {
	p := must(testserver.StartProxy(target))
	p.SetLink(roundTrip, 0)
	s.closers = append(s.closers, p.Close)
	return p.Addr
}

func (s *servers) close() {
	for _, closeOne := range slices.Backward(s.closers) {
		closeOne()
	}
}

// create makes an empty database for a store, and returns its name.
func (s *servers) create(on store) string {
	name := "b" + strings.ToLower(rand.Text())
	switch on {
	case onSQLite:
		if s.folder == "" {
			s.folder = must(os.MkdirTemp("", "belfry-bench"))
			s.closers = append(s.closers, func() { os.RemoveAll(s.folder) })
		}
		check(os.Mkdir(filepath.Join(s.folder, name), 0o700))
	case onPostgres, onFarPostgres, onRedis:
		if s.farRedis == "" {
			s.start()
		}
		database(testserver.PostgresURL(s.postgres)).exec("CREATE DATABASE " + name)
	}
	return name
}

// drop deletes a database, and empties Redis.
func (s *servers) drop(on store, name string) {
	switch on {
	case onSQLite:
		check(os.RemoveAll(filepath.Join(s.folder, name)))
	case onPostgres, onFarPostgres, onRedis:
		database(testserver.PostgresURL(s.postgres)).exec("DROP DATABASE " + name + " (FORCE)")
		for _, addr := range []string{s.durableRedis, s.plainRedis} {
			client := redis.NewClient(&redis.Options{Addr: addr})
			check(client.FlushAll(background).Err())
			check(client.Close())
		}
	}
}

// site returns the way to the named database from a store's distance.
func (s *servers) site(on store, name string) site {
	at := func(addr string) database { return database(testserver.PostgresURL(addr) + "&dbname=" + name) }
	near := site{Database: at(s.postgres), DurableRedis: s.durableRedis, PlainRedis: s.plainRedis}
	switch on {
	case onSQLite:
		return site{Database: database(filepath.Join(s.folder, name, "tasks.db"))}
	case onPostgres, onRedis:
		return near
	case onFarPostgres:
		return site{Database: at(s.farPostgres), DurableRedis: s.farRedis, Near: &near}
	}
	return site{}
}
