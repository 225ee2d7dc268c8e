package worker

import (
	"github.com/belfry-go/belfry/internal/lifecycle"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// maxKeyTries allows for other writes of the task, such as its partition's, between the read and the write.
const maxKeyTries = 3

// takeKeyBack follows the hand-back of a task whose claim has freed its key. It is a write of its own, since it
// may have to wait for a submitter's transaction, and outcomes must not.
//
// It leaves the key to any later task, which has the newer arguments. If it fails, the next submission makes a
// task of its own, and nothing is lost.
func (w *Worker) takeKeyBack(task *driver.Record) {
	ctx, cancel := lifecycle.Outlast(w.notStopped)
	defer cancel()
	for range maxKeyTries {
		latest, err := w.Client.List(ctx, driver.Filter{Kind: task.Kind, Key: task.Key, Limit: 1})
		if err != nil || len(latest) == 0 || latest[0].ID != task.ID {
			return
		}
		reading := client.Reading{Record: &latest[0], Now: w.Client.Now()}
		change, err := w.Client.ProposeCurrent(ctx, reading, &rules.Command{Verb: rules.TakeKeyBack})
		if err != nil {
			return
		}
		if applied, err := w.Client.Apply(ctx, &change); applied || err != nil {
			return
		}
	}
}
