// Package workload runs tasks: units of work with an identity, an owner and a result.
//
//	var Resize = workload.NewKind[Image, Image]("resize", workload.TaskOptions{Timeout: time.Minute})
//
//	w, err := workload.New(workload.Options{Store: db.Tasks()}) // without a Store, in memory
//	err = Resize.Handle(w, resize)
//	err = w.Start(ctx)
//	task, err := Resize.Submit(ctx, w, photo, workload.TaskOptions{})
//	thumbnail, err := task.Await(ctx)
//
// Three things are not promised. An Await that times out proves nothing about the work, which may
// yet run or may have succeeded. A checkpoint does not commit the handler's own writes, so what
// followed the last one may happen twice. And tasks held in memory do not survive the process.
//
// # Submitting
//
// A closure ([SubmitAsync], [SubmitOneWay], [Stream]) is best effort, and runs in the process that
// submitted it. A [Kind] is accepted work with JSON arguments, which any process on the same store
// may run: the store is memory by default, or comes from package sqlite or postgres. Both take
// [TaskOptions]. [FanOut] and [ScatterGather] call many targets under one deadline.
//
// # Running and watching
//
// A handler gets a [Task], through which it reports progress and saves checkpoints. A worker outside
// the scheduler takes a [Lease] instead. [Scheduler.Status], [Scheduler.Watch], [Scheduler.List] and
// [Scheduler.Cancel] work from any process.
//
// # Writing a store
//
// Only those who implement [Store] need [Records], [Record], [Spec], [Notes], [Parts], [Write],
// [Claim], [Due], [Notice], [Source] and [ErrKeyBusy].
package workload

// A map of the package:
//
//	rules.go, event.go      the state machine, which every change to a task goes through
//	record.go, store.go     what is stored, and what a store must do
//	queue.go, task.go       the slots, and one attempt in one of them
//	closures.go             where closures live, under the scheduler's mutex
//	client.go, change.go    how the store is called, and a stored task changed
//	insert.go, claim.go,    a stored task's life: submitted, claimed,
//	holding.go, save.go     held under a lease, and completed
//	sweep.go, watch.go      what happens as time passes, and who is told
