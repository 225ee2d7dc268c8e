package redisguard_test

import (
	"context"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/redisguard"
)

func ExampleNew() {
	client := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	defer client.Close()

	guard := redisguard.New(client, redisguard.Options{Prefix: "shop:"})
	s, err := belfry.New(belfry.Options{Guard: guard}, belfry.ScheduleDefinition{
		Name: "report", Trigger: belfry.Cron("@hourly"), Exclusive: true,
		Job: func(_ context.Context, run belfry.ScheduledRun) error {
			fmt.Println("this instance has the report for", run.DueAt)
			return nil
		},
	})
	if err != nil {
		panic(err)
	}
	if err := s.Run(context.Background()); err != nil {
		panic(err)
	}
}
