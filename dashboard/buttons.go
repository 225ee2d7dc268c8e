package dashboard

import (
	"slices"

	"github.com/belfry-go/belfry/workload"
)

// button offers an action. Buttons with opposite effects have different slots, so that one which
// appears does not take the place of one that the viewer was about to press.
type button struct {
	Verb  Verb
	Label string
	Slot  string      // "left" or "right" in a row
	op    workload.Op // that Admit will be asked about, if any
}

// controls is the form with the buttons for one schedule, queue or task.
type controls struct {
	Field, Target string
	Name          string // of the target, for screen readers
	Buttons       []button
	Token         string
	NewQueue      bool // lets the action go ahead on a queue that has no tasks

	about workload.Request // describes the target to Admit
}

// hasButtons is anything that a page shows with buttons.
type hasButtons interface{ controls() controls }

func (c controls) controls() controls { return c }

// Controls returns the buttons that the viewer may press.
func (p page) Controls(subject hasButtons) controls {
	c := subject.controls()
	c.Token = p.Token
	c.Buttons = slices.DeleteFunc(c.Buttons, func(b button) bool { return !p.allows(&c, b) })
	return c
}

func (p page) allows(c *controls, b button) bool {
	if _, err := authorize(p.r, Action{Verb: b.Verb, Target: c.Target, Preview: true}); err != nil {
		return false
	}
	if b.op == "" {
		return true
	}
	call := c.about
	call.Op = b.op
	return p.Tasks.Admit(p.r.Context(), call) == nil
}
