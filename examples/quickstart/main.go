// Command quickstart runs two schedulers for five seconds. One has a cron, a fixed-rate and a
// fixed-delay schedule, and both have an exclusive one, which runs once between them.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/belfry-go/belfry"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	// Separate processes would share a guard from package sqlite, postgres or redisguard.
	guard := belfry.NewMemoryGuard(nil)
	invoices := func(instance string) belfry.ScheduleDefinition {
		return belfry.ScheduleDefinition{
			Name: "invoices", Trigger: belfry.Cron("* * * * * *"), Job: say(instance), Exclusive: true,
		}
	}

	east, err := belfry.New(belfry.Options{Guard: guard, Instance: "east"},
		belfry.ScheduleDefinition{Name: "report", Trigger: belfry.Cron("*/2 * * * * *"), Job: say("east")},
		belfry.ScheduleDefinition{Name: "heartbeat", Trigger: belfry.FixedRate(1500 * time.Millisecond), Job: say("east")},
		belfry.ScheduleDefinition{Name: "poll", Trigger: belfry.FixedDelay(2 * time.Second), Job: say("east")},
		invoices("east"),
	)
	if err != nil {
		return err
	}
	west, err := belfry.New(belfry.Options{Guard: guard, Instance: "west"}, invoices("west"))
	if err != nil {
		return err
	}

	ctx := context.Background()
	if err := errors.Join(east.Start(ctx), west.Start(ctx)); err != nil {
		return err
	}
	time.Sleep(5 * time.Second)
	fmt.Printf("\n%s\n%s", belfry.Describe(east), belfry.Describe(west))
	return errors.Join(east.Drain(ctx), west.Drain(ctx))
}

func say(instance string) belfry.Job {
	return func(_ context.Context, run belfry.ScheduledRun) error {
		fmt.Printf("%s  %-9s ran on %s\n", run.DueAt.UTC().Format("15:04:05.000"), run.Name, instance)
		return nil
	}
}
