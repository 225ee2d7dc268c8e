package belfry

import "time"

// edit is what an instance brings to the record, once for each start or change of trigger.
type edit struct {
	trigger string
	at      time.Time // on the scheduler's clock
	carried *agenda   // from before the schedule was exclusive, or nil
	steered bool      // and paused or resumed since, which overrides the record
}

func (e *edit) apply(v *view, now time.Time) bool {
	changed := v.register(e.trigger, earlier(now, e.at.Add(v.skew())))
	if e.carried != nil {
		v.adopt(e.carried, now)
	}
	if e.steered {
		v.paused, v.Since = e.carried.paused, later(v.Since, earlier(e.carried.Since, now))
	}
	return changed || e.carried != nil
}

func (b *sharedLedger) retrigger(def *definition, now instant) {
	b.mu.Lock()
	defer b.mu.Unlock()
	e := &edit{trigger: def.text, at: now.wall}
	if b.edit != nil {
		e.carried, e.steered = b.edit.carried, b.edit.steered
	}
	b.edit = e
}

// amendCarried keeps a pause that is still on its way to the record from outliving a Resume.
func (b *sharedLedger) amendCarried(how amendment) (changed bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.edit == nil || b.edit.carried == nil {
		return false
	}
	e, carried := *b.edit, *b.edit.carried
	if how(&carried, b.s.opts.Clock.Now().Round(0)); carried.paused == e.carried.paused {
		return false
	}
	e.carried, e.steered = &carried, true
	b.edit = &e
	return true
}
