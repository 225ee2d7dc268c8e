package driver

import "time"

// LogKey names an item of a task's log. In [Change.Removes], an empty Log stands for every item of the
// task, which need not exist.
type LogKey struct {
	Task TaskID
	Log  string // UTF-8 without NUL, of at most 500 bytes

	// Index orders the log, and may have gaps. It is not negative, except for NextIndex.
	Index int64
}

// NextIndex is an index to append at. It has the store choose a number as it does for
// [Record.Position]. Such items may commit out of order.
const NextIndex = -1

// StepLog is the name of the log in which a task records its steps. Nobody follows it, so its appends are not
// announced: each would make all who await the task read it again.
const StepLog = "steps"

// LogItem is an item of a task's log.
type LogItem struct {
	LogKey
	Attempt int       // in which it was written
	At      time.Time // as the scheduler gives it
	Data    []byte    // any bytes
}

// LogQuery selects the items of one log whose index is at least From.
type LogQuery struct {
	Task TaskID
	Log  string
	From int64

	// Limit is the most items to return, and may be 0. With MaxBytes set, the page also ends with the
	// item at which the data adds up to that many bytes.
	Limit, MaxBytes int

	Backward bool // begin with the highest index
	Count    bool // set LogPage.Count, which may read all the items
}

// LogPage is the answer to a [LogQuery].
type LogPage struct {
	Items []LogItem
	Count int // of all the items that the query selects, whatever its limits
}
