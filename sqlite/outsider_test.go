package sqlite

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/testserver"
)

func TestAReadWithoutLocksIsMadeAgainIfAWriterCameMeanwhile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "belfry.db")
	addRecord := func(name string) {
		db, err := Open(t.Context(), path, Options{})
		testserver.Check(t, err)
		_, err = db.Guard().Swap(t.Context(), []belfry.GuardWrite{{Name: name, Version: 1}})
		testserver.Check(t, err)
		testserver.Check(t, db.Close())
	}
	addRecord("first")
	testserver.Check(t, os.Chtimes(path, time.Time{}, time.Now().Add(-time.Hour)))

	p := newOutsiderPool(path, 1, Options{})
	defer p.Close()
	var counts []int64
	testserver.Check(t, p.transact(t.Context(), func(tx *txn) error {
		n, err := tx.number(`SELECT count(*) FROM "{prefix}guard"`)
		counts = append(counts, n)
		if len(counts) == 1 {
			addRecord("second")
		}
		return err
	}))
	if !slices.Equal(counts, []int64{1, 2}) {
		t.Errorf("the reads found %v records, want 1 and then 2", counts)
	}
}
