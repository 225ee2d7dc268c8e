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
// [Scheduler.Cancel] work from any process, and so do [Scheduler.RetryAll] and its like for all the
// tasks that match a [Filter].
//
// # Workflows
//
// A kind's handler can record each [Step], and wait without a slot for a time ([Task.Sleep]), a [Signal] or
// child tasks ([Kind.Call], [Kind.FanOut]). Any process can read its [Output] live.
//
// # Stored schedules
//
// [Kind.Schedule] keeps a schedule in the store, where any process can edit it, and each of its occurrences
// becomes a task. [Scheduler.Schedules] lists and steers them.
//
// # Queues
//
// Each queue has its own slots in each process. [Scheduler.Queue] pauses one for the whole fleet, gives
// its figures, and sets [Limits] on it and on each of its partitions.
//
// Those who write a store of their own need package driver, which has the contract.
package workload
