// Package inspect lets belfrytest see what package belfry does not export.
package inspect

import "time"

// Rest says whether a scheduler has done all that its clock allows.
type Rest struct {
	Awake string    // the name of a schedule that is still at work; "" if all sleep
	Until time.Time // when the first sleeper wakes; zero for never
	Turns uint64    // changes whenever any of them has woken
}

// Scheduler takes a *belfry.Scheduler. Package belfry sets it.
var Scheduler func(s any) Rest
