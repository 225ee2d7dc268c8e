// Package belfry runs cron, fixed-rate and fixed-delay schedules inside a service: on every
// instance or, when asked, once across a fleet.
//
// Give [New] some [ScheduleDefinition] values, then call [Scheduler.Run], or [Scheduler.Start] and
// [Scheduler.Drain]:
//
//	s, err := belfry.New(belfry.Options{},
//		belfry.ScheduleDefinition{Name: "report", Trigger: belfry.Cron("0 2 * * *"), Job: report},
//		belfry.ScheduleDefinition{Name: "poll", Trigger: belfry.FixedDelay(time.Minute), Job: poll},
//	)
//	if err != nil {
//		return err
//	}
//	return s.Run(ctx)
//
// # Schedules
//
// A schedule is a loop, not a queue: it sleeps until its [Trigger] says that a run is due, calls
// its [Job], records the [Outcome], and asks again. Its runs never overlap. When several
// occurrences have passed, the latest runs once and the others are reported as passed over. With
// CatchUp every one runs, and [Scheduler.Backfill] runs those of a past range.
//
// # Triggers
//
// [Cron], [FixedRate], [FixedDelay] and [Once] cover most needs. [Recurrence] says what cron cannot,
// such as every other Thursday; [Between] gives any trigger a start and an end; and [OnWorkdays] keeps
// one to business days. [ParseTrigger] reads a trigger from text, [Explain] puts it into English, and
// [Occurrences] lists its times.
//
// # Changing schedules
//
// [Scheduler.Add], [Scheduler.Update], [Scheduler.Remove] and [Scheduler.Sync] work while the
// scheduler runs, as do [Scheduler.Pause], [Scheduler.Resume] and [Scheduler.RunNow].
//
// # Fleets
//
// An Exclusive schedule keeps its history in a [Guard], which packages sqlite, postgres and
// redisguard provide. Each occurrence is then granted to at most one instance, whatever their
// clocks say, and one that passes while all are down is granted late. [Scheduler.Runs] gives the
// fleet's last 100 runs.
//
// That is not exactly once. A process that dies mid-run loses the run or, with Recover, repeats
// it; and a frozen process can wake after its claim has passed on. Where either matters, fence the
// job's writes with [ScheduledRun].Token, or use MarkRun on PostgreSQL.
//
// # Seeing it
//
// [Scheduler.State] and [Describe] take snapshots. Each [Event] goes to the logger and to
// [Options].OnEvent. Metrics and spans use OpenTelemetry. Package dashboard shows it all over HTTP.
//
// # Testing
//
// The default clock works inside testing/synctest, and [Options].Clock takes a fake one. Package
// belfrytest makes both short.
//
// # Tasks
//
// For work that is submitted rather than scheduled, and for schedules that your users store in the
// database, see package workload.
package belfry
