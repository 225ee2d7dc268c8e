package sqlite_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/sqlite"
)

// The file remembers the run, so the second start has nothing to do for another day.
func ExampleDB_Guard() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)

	for start := 1; start <= 2; start++ {
		ctx, stop := context.WithTimeout(context.Background(), time.Minute)
		db, err := sqlite.Open(ctx, filepath.Join(dir, "belfry.db"), sqlite.Options{})
		if err != nil {
			panic(err)
		}
		s, err := belfry.New(belfry.Options{Guard: db.Guard()}, belfry.ScheduleDefinition{
			Name: "backup", Trigger: belfry.FixedRate(24 * time.Hour), Exclusive: true,
			Job: func(context.Context, belfry.ScheduledRun) error {
				fmt.Println("backup ran after start", start)
				stop()
				return nil
			},
		})
		if err != nil {
			panic(err)
		}
		if start == 2 {
			time.AfterFunc(100*time.Millisecond, stop)
		}
		if err := errors.Join(s.Run(ctx), db.Close()); err != nil {
			panic(err)
		}
		stop()
	}
	// Output: backup ran after start 1
}
