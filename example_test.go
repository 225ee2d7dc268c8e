package belfry_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry"
)

func Example() {
	ctx, stop := context.WithCancel(context.Background()) // in a service, signal.NotifyContext
	s, err := belfry.New(belfry.Options{}, belfry.ScheduleDefinition{
		Name:    "inventory:sync",
		Trigger: belfry.FixedDelay(30 * time.Second),
		Timeout: time.Minute,
		Job: func(_ context.Context, run belfry.ScheduledRun) error {
			fmt.Println(run.Name, "run", run.Sequence)
			stop()
			return nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("drained:", s.Run(ctx))
	// Output:
	// inventory:sync run 1
	// drained: <nil>
}

func Example_exclusive() {
	clock := clockwork.NewFakeClockAt(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC))
	guard := belfry.NewMemoryGuard(clock) // between processes: sqlite, postgres or redisguard
	ran := make(chan time.Time)
	for range 3 {
		s, err := belfry.New(belfry.Options{Clock: clock, Guard: guard}, belfry.ScheduleDefinition{
			Name: "billing", Trigger: belfry.Cron("0 2 * * *"), Exclusive: true,
			Job: func(_ context.Context, run belfry.ScheduledRun) error {
				ran <- run.DueAt
				return nil
			},
		})
		if err != nil {
			log.Fatal(err)
		}
		if err := s.Start(context.Background()); err != nil {
			log.Fatal(err)
		}
		defer s.Close()
	}
	clock.Advance(2 * time.Hour)
	fmt.Println("one of three ran", <-ran)
	// Output: one of three ran 2030-01-01 02:00:00 +0000 UTC
}

func ExampleScheduler_Sync() {
	s, err := belfry.New(belfry.Options{})
	if err != nil {
		log.Fatal(err)
	}
	export := func(context.Context, belfry.ScheduledRun) error { return nil }
	err = s.Sync("exports",
		belfry.ScheduleDefinition{Name: "export:acme", Trigger: belfry.Cron("0 6 * * MON"), Job: export},
		belfry.ScheduleDefinition{Name: "export:initech", Trigger: belfry.Cron("0 0 31 2 *"), Job: export},
	)
	fmt.Println(err)
	for _, state := range s.States() {
		fmt.Println("synced", state.Name)
	}
	// Output:
	// belfry: schedule "export:initech": Trigger: "0 0 31 2 *" can never fire: no date matches it
	// synced export:acme
}

func ExamplePermanent() {
	ctx, stop := context.WithCancel(context.Background())
	s, err := belfry.New(belfry.Options{}, belfry.ScheduleDefinition{
		Name: "upload", Trigger: belfry.FixedRate(time.Hour),
		Retry: belfry.RetryPolicy{MaxAttempts: 10, Backoff: time.Millisecond},
		Job: func(_ context.Context, run belfry.ScheduledRun) error {
			if fmt.Println("attempt", run.Attempt); run.Attempt == 1 {
				return errors.New("server busy")
			}
			defer stop()
			return belfry.Permanent(errors.New("no such bucket"))
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := s.Run(ctx); err != nil {
		log.Fatal(err)
	}
	state, _ := s.State("upload")
	fmt.Println(state.LastOutcome, state.LastError)
	// Output:
	// attempt 1
	// attempt 2
	// failed no such bucket
}

func ExampleDescribe() {
	clock := clockwork.NewFakeClockAt(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC))
	s, err := belfry.New(belfry.Options{Clock: clock, Instance: "web-1"}, belfry.ScheduleDefinition{
		Name: "report", Trigger: belfry.Cron("0 2 * * *"), Job: func(context.Context, belfry.ScheduledRun) error { return nil },
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(belfry.Describe(s))
	// Output:
	// web-1: created, clock *clockwork.FakeClock, guard none
	// SCHEDULE  TRIGGER    SCOPE  STATE    NEXT                  LAST  OK  FAILED  SKIPPED
	// report    0 2 * * *  local  waiting  2030-01-01T02:00:00Z  -     0   0       0
}

func ExampleParseTrigger() {
	trigger, err := belfry.ParseTrigger("CRON_TZ=Europe/Paris 0 2 * * MON-FRI")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(belfry.Explain(trigger))
	// Output: at 02:00 every weekday, Europe/Paris
}

// On the night that the clocks go forward, 02:30 does not exist. The job still runs once.
func ExampleOccurrences() {
	trigger := belfry.Cron("CRON_TZ=America/New_York 30 2 * * *")
	from := time.Date(2030, 3, 9, 0, 0, 0, 0, time.UTC)
	for due := range belfry.Occurrences(trigger, from) {
		if due.Sub(from) > 72*time.Hour {
			break
		}
		fmt.Println(due.Format("Jan 2 15:04 MST"))
	}
	// Output:
	// Mar 9 02:30 EST
	// Mar 10 03:00 EDT
	// Mar 11 02:30 EDT
}

// A job that is new can be run for days that are past.
func ExampleScheduler_Backfill() {
	ctx := context.Background()
	days := make(chan time.Time)
	s, err := belfry.New(belfry.Options{}, belfry.ScheduleDefinition{
		Name:    "report",
		Trigger: belfry.Cron("0 2 * * *"),
		Job: func(_ context.Context, run belfry.ScheduledRun) error {
			if run.Backfill != "" {
				days <- run.DueAt
			}
			return nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	march := time.Date(2025, time.March, 1, 0, 0, 0, 0, time.UTC)
	if err := errors.Join(s.Start(ctx), s.Backfill(ctx, "report", march, march.AddDate(0, 0, 3))); err != nil {
		log.Fatal(err)
	}
	defer s.Close()
	for range 3 {
		fmt.Println((<-days).Format(time.DateTime))
	}
	// Output:
	// 2025-03-01 02:00:00
	// 2025-03-02 02:00:00
	// 2025-03-03 02:00:00
}

// The history of an exclusive schedule is in the guard, where any process can read it.
func ExampleScheduler_Runs() {
	ctx := context.Background()
	guard := belfry.NewMemoryGuard(nil) // or that of package postgres, sqlite or redisguard
	started := make(chan struct{})
	worker, err := belfry.New(belfry.Options{Guard: guard, Instance: "web-1"}, belfry.ScheduleDefinition{
		Name: "billing", Trigger: belfry.FixedRate(time.Hour), Exclusive: true,
		Job: func(context.Context, belfry.ScheduledRun) error {
			close(started)
			return nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := worker.Start(ctx); err != nil {
		log.Fatal(err)
	}
	<-started
	if err := worker.Drain(ctx); err != nil {
		log.Fatal(err)
	}

	admin, err := belfry.New(belfry.Options{Guard: guard})
	if err != nil {
		log.Fatal(err)
	}
	runs, err := admin.Runs(ctx, "billing", 10)
	if err != nil {
		log.Fatal(err)
	}
	for _, run := range runs {
		fmt.Println(run.Outcome, "on", run.Instance)
	}
	// Output: succeeded on web-1
}
