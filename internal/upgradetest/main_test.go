package upgradetest_test

import (
	"compress/gzip"
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/testserver"
	"github.com/belfry-go/belfry/postgres"
	"github.com/belfry-go/belfry/redisguard"
	"github.com/belfry-go/belfry/sqlite"
	"github.com/belfry-go/belfry/workload/driver"
)

var (
	postgresServer *testserver.Server
	startPostgres  = sync.OnceValue(func() (err error) {
		postgresServer, err = testserver.StartPostgres("fsync=off")
		return err
	})
	quiet = slog.New(slog.DiscardHandler)
)

func TestMain(m *testing.M) {
	code := m.Run()
	if postgresServer != nil {
		postgresServer.Close()
	}
	os.Exit(code)
}

// upgraded is a copy of what the old release stored, which this release has opened.
type upgraded struct {
	guard belfry.Guard
	tasks driver.Store
	name  string // of the files in testdata
}

func onSQLStores(t *testing.T, test func(*testing.T, upgraded)) {
	t.Run("sqlite", func(t *testing.T) { test(t, openSQLite(t)) })
	t.Run("postgres", func(t *testing.T) { test(t, openPostgres(t)) })
}

func openSQLite(t *testing.T) upgraded {
	file := must(os.Open("testdata/sqlite.db.gz"))
	defer file.Close()
	path := filepath.Join(t.TempDir(), "belfry.db")
	ok(os.WriteFile(path, must(io.ReadAll(must(gzip.NewReader(file)))), 0o644))
	db := closing(t, must(sqlite.Open(t.Context(), path, sqlite.Options{})))
	return upgraded{db.Guard(), db.Tasks(), "sqlite"}
}

func openPostgres(t *testing.T) upgraded {
	testserver.Check(t, startPostgres())
	schema := "t" + strings.ToLower(rand.Text())
	url := testserver.PostgresURL(postgresServer.Addr) + "&search_path=" + schema
	app := closing(t, must(sql.Open("pgx", url)))
	dump := string(must(os.ReadFile("testdata/postgres.sql")))
	must(app.Exec("CREATE SCHEMA " + schema + ";\n" + strings.ReplaceAll(dump, "public", schema)))
	pool := must(pgxpool.New(t.Context(), url))
	defer pool.Close()
	db := closing(t, must(postgres.Open(t.Context(), pool, postgres.Options{})))
	return upgraded{db.Guard(), db.Tasks(), "postgres"}
}

func openRedis(t *testing.T) belfry.Guard {
	server, err := testserver.StartRedis()
	testserver.Check(t, err)
	t.Cleanup(server.Close)
	client := closing(t, redis.NewClient(&redis.Options{Addr: server.Addr}))
	for key, value := range readJSON[map[string][]byte]("redis.json") {
		ok(client.Set(t.Context(), key, value, 0).Err())
	}
	return redisguard.New(client, redisguard.Options{})
}

func readJSON[T any](name string) (value T) {
	ok(json.Unmarshal(must(os.ReadFile(filepath.Join("testdata", name))), &value))
	return value
}

func closing[T io.Closer](t *testing.T, c T) T {
	t.Cleanup(func() { c.Close() })
	return c
}

// patience is for what should happen at once, on a machine that may be very busy.
func patience(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func ok(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	ok(err)
	return v
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}
