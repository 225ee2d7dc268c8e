// Package given declares what the code in the manual takes for granted.
package given

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jonboulle/clockwork"
	"github.com/redis/go-redis/v9"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/belfrytest"
	"github.com/belfry-go/belfry/dashboard"
	"github.com/belfry-go/belfry/postgres"
	"github.com/belfry-go/belfry/redisguard"
	"github.com/belfry-go/belfry/sqlite"
	"github.com/belfry-go/belfry/workload"
)

// Unused imports are not errors to the test, but are to go list.
var _ = []any{errors.New, fmt.Sprint, slog.New, synctest.Test, pgx.Connect, clockwork.NewFakeClock, belfrytest.New, dashboard.New, redisguard.New, sqlite.Open}

var (
	ctx       context.Context
	s         *belfry.Scheduler
	w         *workload.Scheduler
	db        *postgres.DB
	pool      *pgxpool.Pool
	client    redis.UniversalClient
	mux       *http.ServeMux
	dsn       string
	paris     *time.Location
	job       belfry.Job
	schedules []belfry.ScheduleDefinition

	order  int
	Ship   workload.Kind[int, string]
	shards []Shard
	hits   []Row

	errForbidden error

	dump       func(context.Context, string) error
	isOperator func(context.Context) bool
	openTestDB func(*testing.T) *sql.DB
	scan       func(context.Context, func(Row) error) error
	search     func(context.Context, Shard) ([]Row, error)
	sendReport func(context.Context, time.Time) error
	signedIn   func(*http.Request) User
	tenantOf   func(context.Context) string
	write      func(Row)
)

// A page may declare these itself.

var Export workload.Kind[[]string, int]

var export func(context.Context, *workload.Task, []string) (int, error)

type (
	Row   struct{}
	Shard struct{}
	User  struct {
		Name   string
		OnCall bool
	}
)

func chargeCard(ctx context.Context, cents int, key string) (string, error) { return "", nil }
