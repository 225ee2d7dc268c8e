package postgres_test

import (
	"context"
	"crypto/rand"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/belfry-go/belfry/internal/testserver"
	"github.com/belfry-go/belfry/postgres"
)

// The tests share one server and one PgBouncer, and each has a schema of its own.
var (
	running     []*testserver.Server
	startServer = sync.OnceValues(func() (*testserver.Server, error) { return keep(testserver.StartPostgres()) })

	startBouncer = sync.OnceValues(func() (*testserver.Server, error) {
		server, err := startServer()
		if err != nil {
			return nil, err
		}
		return keep(testserver.StartPgBouncer(server))
	})
)

func keep(s *testserver.Server, err error) (*testserver.Server, error) {
	if err == nil {
		running = append(running, s)
	}
	return s, err
}

func TestMain(m *testing.M) {
	code := m.Run()
	for _, s := range running {
		s.Close()
	}
	os.Exit(code)
}

func serverURL(t testing.TB) string {
	s, err := startServer()
	testserver.Check(t, err)
	return testserver.PostgresURL(s.Addr)
}

func bouncerURL(t testing.TB) string {
	s, err := startBouncer()
	testserver.Check(t, err)
	return testserver.PostgresURL(s.Addr)
}

func newPool(t testing.TB, url string) *pgxpool.Pool {
	t.Helper()
	pool, err := pgxpool.New(context.Background(), url)
	check(t, err)
	t.Cleanup(pool.Close)
	return pool
}

// newName returns a name for a schema or a role, which needs no quotes.
func newName() string { return "t" + strings.ToLower(rand.Text()) }

func openDB(t testing.TB, pool *pgxpool.Pool, o postgres.Options) *postgres.DB {
	t.Helper()
	db, err := postgres.Open(t.Context(), pool, o)
	check(t, err)
	t.Cleanup(func() { check(t, db.Close()) })
	return db
}

func execute(t testing.TB, pool *pgxpool.Pool, query string) {
	t.Helper()
	_, err := pool.Exec(t.Context(), query)
	check(t, err)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got the error %v, want one that says %q", err, text)
	}
}
