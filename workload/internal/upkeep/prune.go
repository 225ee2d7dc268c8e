package upkeep

import (
	"context"
	"encoding/json"
	"sync/atomic"
	"time"

	"github.com/belfry-go/belfry/internal/ident"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// Prune is the chore that deletes finished tasks: those whose own time has come, and then the successes
// that are too many. Set the exported fields before use.
type Prune struct {
	Client    *client.Client
	Retention driver.Retention // from the scheduler's options

	MaxStored int
	// TakesChosen says that MaxStored was itself chosen, and so overrides a retention that was.
	TakesChosen bool

	// It runs every Interval while tasks change, and less often the longer none has, down to every
	// IdleInterval. So a year of fake time does not take millions of runs.
	Interval, IdleInterval time.Duration

	Also func() // is called at each run

	changed   atomic.Bool
	changedAt time.Time
	ranAt     time.Time
	unknownAt time.Time // when pruneUnknown last had nothing left

	// unknownFrom is where the successes of an earlier release begin. Only its failures are older.
	unknownFrom time.Time
}

// NeededAt implements [Chore].
func (p *Prune) NeededAt(n *driver.Notice) time.Time {
	if len(n.Changed) == 0 || p.changed.Load() || p.changed.Swap(true) {
		return time.Time{}
	}
	return p.Client.Now().Add(p.Interval)
}

// Do implements [Chore].
func (p *Prune) Do(ctx context.Context) (time.Time, error) {
	now, err := p.Client.SyncedNow(ctx)
	if err != nil {
		return time.Time{}, err
	}
	if sinceLast := now.Sub(p.ranAt); sinceLast >= 0 && sinceLast < p.Interval {
		return p.ranAt.Add(p.Interval), nil
	}
	if p.changed.Swap(false) || p.changedAt.IsZero() {
		p.changedAt = now
	}
	p.Also()
	if more, err := p.pruneBatch(ctx, now); more || err != nil {
		return AtOnce, err
	}
	p.ranAt = now
	return now.Add(min(max(now.Sub(p.changedAt)/8, p.Interval), p.IdleInterval)), nil
}

// pruneBatch reports whether there may be more to delete.
func (p *Prune) pruneBatch(ctx context.Context, now time.Time) (more bool, err error) {
	counts, err := p.Client.Counts(ctx, "")
	if err != nil {
		return false, err
	}
	finished, successes := 0, 0
	for _, c := range counts {
		if c.State.Terminal() {
			finished += c.Tasks
		}
		if c.State.Terminal() && !rules.IsFailure(c.State) {
			successes += c.Tasks
		}
	}
	if finished == 0 {
		return false, nil
	}
	for _, keep := range []driver.Keep{driver.KeepDefault, driver.KeepChosen, driver.KeepFailed} {
		n, err := p.Client.Prune(ctx, driver.Prune{Keep: keep, Before: now, Limit: client.BatchSize})
		if n == client.BatchSize || err != nil {
			return true, err
		}
		if keep != driver.KeepFailed {
			successes -= n
		}
	}
	if more, err := p.pruneExcess(ctx, successes-p.MaxStored); more || err != nil {
		return more, err
	}
	return p.pruneUnknown(ctx, now)
}

const (
	// mostSpared is how many successes of a class, those kept longest, are safe from MaxStored, unless that is lower.
	// The excess counts tasks that it cannot take, such as parents and children. If those alone filled the
	// store, every other task would be deleted as soon as it finished, and its key and result with it.
	mostSpared = 10_000

	// windowSize is how many tasks of an earlier release one call looks through for successes.
	windowSize = 5 * client.BatchSize
)

// pruneExcess deletes up to so many successes before their time. Those of an earlier release go first, since
// they are the oldest. That release let any scheduler's MaxStored take them, whatever their retention.
func (p *Prune) pruneExcess(ctx context.Context, excess int) (more bool, err error) {
	if excess <= 0 {
		return false, nil
	}
	window := driver.PruneWindow{From: p.unknownFrom, Size: windowSize}
	n, err := p.Client.Prune(ctx, driver.Prune{
		Keep: driver.KeepUnknown, Before: rules.AfterEveryPruneAt, Limit: min(excess, client.BatchSize), Successes: &window,
	})
	if err != nil {
		return true, err
	}
	if n == client.BatchSize || window.From.After(p.unknownFrom) {
		p.unknownFrom = window.From
		return true, nil
	}
	excess -= n

	classes := []driver.Keep{driver.KeepDefault}
	if p.TakesChosen {
		classes = append(classes, driver.KeepChosen)
	}
	for i := 0; i < len(classes) && excess > 0; i++ {
		n, err := p.Client.Prune(ctx, driver.Prune{
			Keep: classes[i], Before: rules.AfterEveryPruneAt, Limit: min(excess, client.BatchSize), Spare: min(p.MaxStored, mostSpared),
		})
		if n == client.BatchSize || err != nil {
			return true, err
		}
		excess -= n
	}
	return false, nil
}

// The tasks that an earlier release finished do not say how long their owners wanted them kept: that was
// an option of each scheduler. So every scheduler adds its own retention to an entry, and once all have
// had a month to do so, the longest of those applies.
var unknownRetentionKey = driver.EntryKey{Space: "upkeep", Name: "unknown retention"}

type unknownRetention struct {
	Since   time.Time     `json:"since"`
	Longest time.Duration `json:"longest"` // negative for ever
}

func (p *Prune) pruneUnknown(ctx context.Context, now time.Time) (more bool, err error) {
	if now.Sub(p.unknownAt).Abs() < time.Hour {
		return false, nil
	}
	entries, _, err := p.Client.Entries(ctx, []driver.EntryKey{unknownRetentionKey})
	if err != nil {
		return false, err
	}
	stored := unknownRetention{Since: now}
	_ = json.Unmarshal(entries[0].Data, &stored) // if there is none, the month begins now
	own := rules.Longer(rules.Longer(p.Retention.Finished, p.Retention.Failed), rules.DefaultFailedRetention)
	if longest := rules.Longer(stored.Longest, own); longest != stored.Longest {
		data, _ := json.Marshal(unknownRetention{stored.Since, longest})
		entry := driver.Entry{EntryKey: unknownRetentionKey, Version: ident.NewVersion(), Data: data}
		_, err := p.Client.Apply(ctx, &driver.Change{Entries: []driver.EntryWrite{{Entry: entry, Expect: entries[0].Version}}})
		return true, err
	}
	if stored.Longest > 0 && now.Sub(stored.Since) > rules.DefaultFailedRetention {
		n, err := p.Client.Prune(ctx, driver.Prune{Keep: driver.KeepUnknown, Before: now.Add(-stored.Longest), Limit: client.BatchSize})
		if n == client.BatchSize || err != nil {
			return true, err
		}
	}
	p.unknownAt = now
	return false, nil
}
