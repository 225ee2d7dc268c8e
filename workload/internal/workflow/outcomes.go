package workflow

import (
	"bytes"
	"fmt"
	"strconv"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/rules"
	"github.com/belfry-go/belfry/workload/internal/taskid"
)

// The entry that ends a call of children has a line for each child, which begins with one of these. So a
// replay is given the same, even if someone has retried a child since.
const (
	lineResult  = '=' // and the result
	lineFailure = '!' // and the error's text, quoted

	// lineElsewhere is followed by the size of a result that is left in the child's own record. That is kept
	// as long as the parent, and no longer changes.
	lineElsewhere = '@'
)

// maxOutcomeBytes is about the most that one entry holds of its children's results, and of their errors.
const maxOutcomeBytes = 2 << 20

// takeOutcomes puts what the children came to in the entry that ends their call.
func (c *call) takeOutcomes(e *Entry, children []client.Reading, failFast bool) error {
	first, failures, resultBytes := -1, 0, 0
	for i, child := range children {
		resultBytes += child.ResultSize
		if child.State != driver.Completed {
			failures++
		}
		if hasFailed(child) && (first < 0 || failedBefore(child.Record, children[first].Record)) {
			first = i
		}
	}
	if resultBytes > MaxChildrenBytes {
		return tooLarge("the results of %v have %d bytes, and the limit is %d MiB: keep large values elsewhere, and return their names",
			c.callID, resultBytes, MaxChildrenBytes>>20)
	}

	inlined := 0
	for i, child := range children {
		switch {
		case child.State != driver.Completed:
			text := describeFailure(child, failFast && i != first)
			if i == first {
				e.Failed, e.Error = true, text
			}
			e.Value = strconv.AppendQuote(append(e.Value, lineFailure), fmt.Sprintf("%.*s", min(max(maxOutcomeBytes/failures, 200), len(text)), text))
		case len(child.Result) == child.ResultSize && inlined < maxOutcomeBytes && !bytes.ContainsRune(child.Result, '\n'):
			e.Value = append(append(e.Value, lineResult), child.Result...)
			inlined += len(child.Result)
		default:
			e.Value = strconv.AppendInt(append(e.Value, lineElsewhere), int64(child.ResultSize), 10)
		}
		e.Value = append(e.Value, '\n')
	}
	return c.checkFitsInJournal("the results of children", e.Value)
}

// failedBefore puts cancellations last, since they mostly follow from another child's failure.
func failedBefore(a, b *driver.Record) bool {
	if (a.State == driver.Canceled) != (b.State == driver.Canceled) {
		return b.State == driver.Canceled
	}
	return a.FinishedAt.Before(b.FinishedAt)
}

func describeFailure(child client.Reading, afterAnother bool) string {
	switch {
	case child.State == 0:
		return "workload: the child task has been deleted"
	case afterAnother && child.State == driver.Canceled:
		return fmt.Sprintf("workload: task %q canceled, because another failed", child.Kind)
	}
	return rules.ErrorOf(child.Record).Error()
}

// replayOutcomes gives the handler what each child came to.
func (c *call) replayOutcomes(e *Entry, call Children) error {
	result := func(i int, data []byte) error {
		return call.Result(i, func() string { return fmt.Sprintf("the result of child %d of %v", i, c.callID) }, data)
	}
	lines := bytes.Split(bytes.TrimSuffix(e.Value, []byte{'\n'}), []byte{'\n'})
	damage := driver.LogItem{LogKey: driver.LogKey{Task: c.lease.ID(), Log: rules.StepLog, Index: e.Index}}
	if len(lines) != call.Count {
		return damaged(damage)
	}
	var elsewhere []int
	elsewhereBytes := 0
	for i, line := range lines {
		var err error
		switch {
		case len(line) == 0:
			err = damaged(damage)
		case line[0] == lineResult:
			err = result(i, line[1:])
		case line[0] == lineFailure:
			text, _ := strconv.Unquote(string(line[1:])) // it is a failure, whatever its text
			call.Failure(i, recorded(text, ""))
		default:
			size, _ := strconv.Atoi(string(line[1:])) // which only paces the reads
			elsewhere, elsewhereBytes = append(elsewhere, i), elsewhereBytes+size
		}
		if err == nil && (elsewhereBytes >= client.BatchBytes || i == len(lines)-1) {
			err = c.readResults(e.First, elsewhere, result)
			elsewhere, elsewhereBytes = nil, 0
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// readResults reads the results of the children at the given places.
func (c *call) readResults(first driver.TaskID, places []int, result func(int, []byte) error) error {
	ids := make([]driver.TaskID, len(places))
	for i, place := range places {
		ids[i] = taskid.Offset(first, place)
	}
	children, err := c.readTasks(ids, driver.WithResult)
	for i := 0; err == nil && i < len(children); i++ {
		if children[i].State != driver.Completed {
			return fmt.Errorf("workload: child %s of %v has been deleted, and its result with it", ids[i], c.callID)
		}
		err = result(places[i], children[i].Result)
	}
	return err
}
