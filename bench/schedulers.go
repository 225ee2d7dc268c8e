package main

import (
	"context"
	"time"

	"github.com/go-co-op/gocron/v2"
	netresearch "github.com/netresearch/go-cron"
	robfig "github.com/robfig/cron/v3"

	"github.com/belfry-go/belfry"
)

// scheduler is what the rows on local schedules need of each library. A spec is a cron expression with seconds.
type scheduler struct {
	cron  func(name, spec string, job func()) (remove func())
	every func(name string, period time.Duration, first time.Time, job func())
	count func() int
	start func()
	stop  func()
}

// openScheduler returns one library's scheduler, with room for n schedules.
type openScheduler func(n int) scheduler

func newBelfry(int) scheduler {
	s := must(belfry.New(belfry.Options{Logger: quiet}))
	add := func(name string, trigger belfry.Trigger, delay time.Duration, job func()) {
		check(s.Add(belfry.ScheduleDefinition{
			Name: name, Trigger: trigger, InitialDelay: delay,
			Job: func(context.Context, belfry.ScheduledRun) error {
				job()
				return nil
			},
		}))
	}
	return scheduler{
		cron: func(name, spec string, job func()) func() {
			add(name, belfry.Cron(spec), 0, job)
			return func() { check(s.Remove(name)) }
		},
		every: func(name string, period time.Duration, first time.Time, job func()) {
			add(name, belfry.FixedRate(period), max(time.Until(first), 0), job)
		},
		count: func() int { return len(s.States()) },
		start: func() { check(s.Start(background)) },
		stop:  func() { check(s.Close()) },
	}
}

// grid is a period with a phase, for the peers whose own intervals fall on whole seconds.
type grid struct {
	first  time.Time
	period time.Duration
}

func (g grid) Next(t time.Time) time.Time {
	if t.Before(g.first) {
		return g.first
	}
	return g.first.Add((t.Sub(g.first)/g.period + 1) * g.period)
}

func newRobfig(int) scheduler {
	c := robfig.New(robfig.WithSeconds(), robfig.WithLocation(time.UTC), robfig.WithLogger(robfig.DiscardLogger))
	return scheduler{
		cron: func(_, spec string, job func()) func() {
			id := must(c.AddFunc(spec, job))
			return func() { c.Remove(id) }
		},
		every: func(_ string, period time.Duration, first time.Time, job func()) {
			c.Schedule(grid{first, period}, robfig.FuncJob(job))
		},
		count: func() int { return len(c.Entries()) },
		start: c.Start,
		stop:  func() { <-c.Stop().Done() },
	}
}

func newNetresearch(n int) scheduler {
	const fields = netresearch.Second | netresearch.Minute | netresearch.Hour | netresearch.Dom | netresearch.Month | netresearch.Dow
	parser := netresearch.MustNewParser(fields)
	c := netresearch.New(netresearch.WithParser(parser.WithCache()), netresearch.WithLocation(time.UTC),
		netresearch.WithLogger(netresearch.DiscardLogger), netresearch.WithCapacity(n))
	return scheduler{
		cron: func(_, spec string, job func()) func() {
			id := must(c.AddFunc(spec, job))
			return func() { c.Remove(id) }
		},
		every: func(_ string, period time.Duration, first time.Time, job func()) {
			must(c.ScheduleJob(grid{first, period}, netresearch.FuncJob(job)))
		},
		count: func() int { return len(c.Entries()) },
		start: c.Start,
		stop:  func() { <-c.Stop().Done() },
	}
}

func newGocron(int) scheduler {
	s := must(gocron.NewScheduler(gocron.WithLocation(time.UTC), gocron.WithStopTimeout(time.Minute)))
	return scheduler{
		cron: func(_, spec string, job func()) func() {
			j := must(s.NewJob(gocron.CronJob(spec, true), gocron.NewTask(job)))
			return func() { check(s.RemoveJob(j.ID())) }
		},
		every: func(_ string, period time.Duration, first time.Time, job func()) {
			must(s.NewJob(gocron.DurationJob(period), gocron.NewTask(job), gocron.WithStartAt(gocron.WithStartDateTime(first))))
		},
		count: func() int { return len(s.Jobs()) },
		start: s.Start,
		stop:  func() { check(s.Shutdown()) },
	}
}
