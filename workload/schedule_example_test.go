package workload_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

func ExampleKind_Schedule() {
	ctx := context.Background()
	s, err := workload.New(workload.Options{MinScheduleGap: time.Hour}) // add a Store to share it
	if err != nil {
		panic(err)
	}
	defer s.Close()

	digest := workload.NewKind[string, struct{}]("digest", workload.TaskOptions{})
	sent := make(chan string)
	err = digest.Handle(s, func(_ context.Context, task *workload.Task, customer string) (struct{}, error) {
		run, _ := task.ScheduledRun()
		sent <- fmt.Sprint(customer, " for ", run.DueAt.Format("Monday 15:04 MST"))
		return struct{}{}, nil
	})
	if err := errors.Join(err, s.Start(ctx)); err != nil {
		panic(err)
	}

	// The text is the customer's, and so is a TriggerError.
	for _, text := range []string{"*/5 * * * *", "CRON_TZ=Europe/Paris 0 7 * * MON"} {
		err := digest.Schedule(ctx, s, "digest/acme", belfry.Cron(text), "acme", workload.ScheduleOptions{Group: "acme"})
		if errors.As(err, new(*workload.TriggerError)) {
			fmt.Println("refused:", err)
		} else if err != nil {
			panic(err)
		}
	}

	newYear := time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)
	if err := s.Schedules().Backfill(ctx, "digest/acme", newYear, newYear.AddDate(0, 0, 7)); err != nil {
		panic(err)
	}
	fmt.Println(<-sent)
	// Output:
	// refused: "*/5 * * * *" can fire 5m0s after the last time, and the least gap allowed is 1h0m0s
	// acme for Monday 07:00 CET
}
