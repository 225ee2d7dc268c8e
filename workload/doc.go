// Package workload runs tasks: units of work with an identity, an owner and a result.
//
// Three things are not promised. An Await that times out proves nothing about the work, which may
// yet run or may have succeeded. A checkpoint does not commit the handler's own writes, so what
// followed the last one may happen twice. And tasks held in memory do not survive the process.
//
// A closure ([SubmitAsync], [SubmitOneWay], [Stream]) is best effort, and runs in the process that
// submitted it. A [Kind] is accepted work with JSON arguments, which any process on the same
// [Store] may run: the store is memory by default, or comes from package sqlite or postgres.
// [FanOut] and [ScatterGather] call many targets under one deadline.
package workload

// A map of the package:
//
//	rules.go              the state machine, which every change to a task goes through
//	record.go, store.go   what is stored, and what a store must do
//	queue.go, task.go     the slots, and one attempt in one of them
//	closures.go           where closures live, under the scheduler's mutex
//	client.go, claim.go   how stored tasks are written, claimed and finished
//	sweep.go, watch.go    what happens as time passes, and who is told
