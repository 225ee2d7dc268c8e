// Package driver is the contract between package workload and a store of tasks, as
// database/sql/driver is between database/sql and a database. Only those who write a store need it.
//
// A store holds mechanics, and knows none of the scheduler's rules but [Store.Claim]. It keeps four
// things:
//
//   - a [Record] for each task;
//   - each task's logs, made of [LogItem], which hold its steps, its output and the signals sent to it;
//   - an [Entry] for each thing beside the tasks that has state: a queue, a partition, a schedule;
//   - [Mark], a reminder to look at something again, which any scheduler may act on and delete.
//
// The scheduler reads these, decides in Go what should follow, and writes that as a [Change] which
// applies only if what it read is still so. belfrytest.TestStore checks an implementation.
//
// Times are on the store's clock, need only be kept to the microsecond, and are zero where they do
// not apply. What a record points to is never modified, so records may share it.
package driver
