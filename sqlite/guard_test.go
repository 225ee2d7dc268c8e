package sqlite_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/belfrytest"
	"github.com/belfry-go/belfry/sqlite"
)

func TestGuard(t *testing.T) {
	guard := openDB(t, newPath(t), sqlite.Options{Prefix: `it's "é" {prefix}?`}).Guard()
	belfrytest.TestGuard(t, func(*testing.T) belfry.Guard { return guard })
}

func create(t *testing.T, g belfry.Guard, name string) {
	t.Helper()
	records, err := g.Swap(t.Context(), []belfry.GuardWrite{{Name: name, Version: 1}})
	if err != nil || records[0].Version != 1 {
		t.Fatalf("creating %q gave %+v, %v", name, records, err)
	}
}

func exists(t *testing.T, g belfry.Guard, name string) bool {
	t.Helper()
	records, err := g.Load(t.Context(), []string{name})
	check(t, err)
	return records[0].Version != 0
}

func TestAnotherWriterHoldsUpOnlyWrites(t *testing.T) {
	path := newPath(t)
	g := openDB(t, path, sqlite.Options{}).Guard()
	create(t, g, "a")
	tx, err := openApp(t, path).Begin()
	check(t, err)
	_, err = tx.Exec("CREATE TABLE orders (id)")
	check(t, err)

	if !exists(t, openDB(t, path, sqlite.Options{}).Guard(), "a") {
		t.Error("the record cannot be read")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err = g.Swap(ctx, []belfry.GuardWrite{{Name: "b", Version: 1}}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Swap behind a writer: %v", err)
	}

	time.AfterFunc(50*time.Millisecond, func() { _ = tx.Rollback() })
	create(t, g, "b")
}
