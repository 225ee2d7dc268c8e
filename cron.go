package belfry

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/belfry-go/belfry/internal/cronexpr"
	"github.com/belfry-go/belfry/internal/triggerinfo"
)

// Cron follows a cron expression in UTC, or in the zone of its CRON_TZ= prefix. It takes five
// fields or six with seconds first, the L, W and # forms, macros such as @daily, and "@every 90s".
// Across daylight saving a daily job runs exactly once, and a frequent one keeps its pace.
//
// [New] and [Scheduler.Add] report a bad expression; [ParseTrigger] checks one sooner.
func Cron(expr string) Trigger { return CronIn(expr, time.UTC) }

// CronIn is [Cron] with loc in place of UTC. It refuses a period of whole days, such as "@every 24h",
// in a zone other than UTC and [time.Local], because a period does not follow the zone's clock.
func CronIn(expr string, loc *time.Location) Trigger {
	if loc == nil {
		return invalid{expr, errors.New("the location is nil")}
	}
	t, err := parseTrigger(expr, loc, parseAnyKind)
	if err != nil {
		return invalid{expr, err}
	}
	return t
}

type cronTrigger struct{ expr *cronexpr.Expr }

func (t cronTrigger) Next(h History, now time.Time) time.Time {
	due := t.expr.Next(h.owedAfter(now))
	if due.Unix() >= now.Unix() { // whole seconds, so no later one can have passed
		return due
	}
	return latestPassed(t.expr, due, now)
}

func (t cronTrigger) String() string  { return t.expr.String() }
func (t cronTrigger) english() string { return t.expr.English() }

func (t cronTrigger) Info() triggerinfo.Info {
	return triggerinfo.Info{Zone: t.expr.Location(), Pattern: t.expr}
}

func (t cronTrigger) check(now time.Time) error { return checkFires(t, now) }

// checkFires refuses a trigger that has no occurrence after now.
func checkFires(t Trigger, now time.Time) error {
	if t.Next(History{Since: now}, now).IsZero() {
		return fmt.Errorf("%q can never fire: no date matches it", t)
	}
	return nil
}

// FromSchedule follows a robfig/cron schedule, in the zone that it would use there: its own, or
// else the local one. Its times are robfig's too, daylight saving included.
//
// An edit shows only in a trigger's text. So a schedule of your own needs a String method, unless it
// is a value made of numbers and strings.
func FromSchedule(s cron.Schedule) Trigger {
	switch s := s.(type) {
	case nil:
		return invalid{err: errors.New("the schedule is nil")}
	case cron.ConstantDelaySchedule:
		return newInterval(every, s.Delay)
	}
	return robfigTrigger{s}
}

type robfigTrigger struct{ schedule cron.Schedule }

func (t robfigTrigger) Next(h History, now time.Time) time.Time {
	return latestPassed(t.schedule, t.schedule.Next(h.owedAfter(now).Local()), now)
}

func (t robfigTrigger) String() string {
	switch s := t.schedule.(type) {
	case *cron.SpecSchedule:
		return cronexpr.SpecText(s)
	case fmt.Stringer:
		return s.String()
	}
	if holdsNoAddress(reflect.TypeOf(t.schedule)) {
		return fmt.Sprintf("%#v", t.schedule)
	}
	return fmt.Sprintf("%T", t.schedule)
}

func (t robfigTrigger) Info() triggerinfo.Info {
	if spec, ok := t.schedule.(*cron.SpecSchedule); ok {
		return triggerinfo.Info{Zone: spec.Location}
	}
	return triggerinfo.Info{Custom: true}
}

// holdsNoAddress reports whether a value of t prints the same after a restart.
func holdsNoAddress(t reflect.Type) bool {
	if t.Kind() == reflect.Struct {
		return !slices.ContainsFunc(reflect.VisibleFields(t), func(f reflect.StructField) bool { return !holdsNoAddress(f.Type) })
	}
	return t.Kind() <= reflect.Complex128 || t.Kind() == reflect.String
}

// latestPassed returns the last of s's times that is not after now, or due if none follows it by
// then. It bisects, so a year of missed seconds costs some fifty searches.
func latestPassed(s cron.Schedule, due, now time.Time) time.Time {
	passed := func(t time.Time) bool { return t.After(due) && !t.After(now) }
	for limit := now; !due.IsZero() && due.Before(limit); {
		next := s.Next(due)
		if !passed(next) {
			break
		}
		due = next
		middle := due.Add(limit.Sub(due) / 2)
		next = s.Next(middle)
		if passed(next) {
			due = next
		} else {
			limit = middle
		}
	}
	return due
}
