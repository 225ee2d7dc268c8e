package schedules

import (
	"fmt"
	"strings"
	"sync"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/plan"
	"github.com/belfry-go/belfry/internal/storedtrigger"
)

// maxCachedTriggers bounds the cache, since every schedule may have a text of its own.
const maxCachedTriggers = 1000

// triggers turns stored text back into triggers. It is safe for concurrent use.
type triggers struct {
	calendars map[string]belfry.Calendar

	mu    sync.Mutex
	cache map[string]parsedTrigger
}

type parsedTrigger struct {
	trigger plan.Trigger
	err     error
}

func newTriggers(calendars map[string]belfry.Calendar) *triggers {
	return &triggers{calendars: calendars, cache: map[string]parsedTrigger{}}
}

// calendarSeparator is in neither a trigger's text nor a calendar's name.
const calendarSeparator = "\x1f"

// triggerKey is the text by which the planning rules know the trigger. It includes the calendar's name,
// so that another calendar is an edit.
func (d *Definition) triggerKey() string {
	if d.Calendar == "" {
		return d.Trigger
	}
	return d.Trigger + calendarSeparator + d.Calendar
}

// get returns the trigger that has a key.
func (t *triggers) get(key string) (plan.Trigger, error) {
	t.mu.Lock()
	parsed, cached := t.cache[key]
	t.mu.Unlock()
	if cached {
		return parsed.trigger, parsed.err
	}
	parsed.trigger, parsed.err = t.parse(key)

	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.cache) >= maxCachedTriggers {
		clear(t.cache)
	}
	t.cache[key] = parsed
	return parsed.trigger, parsed.err
}

func (t *triggers) parse(key string) (plan.Trigger, error) {
	text, name, _ := strings.Cut(key, calendarSeparator)
	calendar, err := t.calendar(name)
	if err != nil {
		return plan.Trigger{}, err
	}
	decoded, err := storedtrigger.Decode(text, calendar)
	if err != nil {
		return plan.Trigger{}, err
	}
	trigger := plan.NewTrigger(decoded)
	trigger.Text = key
	return trigger, nil
}

// calendar returns nil for no name.
func (t *triggers) calendar(name string) (belfry.Calendar, error) {
	calendar := t.calendars[name]
	if calendar == nil && name != "" {
		return nil, fmt.Errorf("the calendar %.200q is not in this process's Options.Calendars", name)
	}
	return calendar, nil
}

// find is plan.Rules.Parse.
func (t *triggers) find(key string) (plan.Trigger, bool) {
	trigger, err := t.get(key)
	return trigger, err == nil
}
