package client

import "github.com/belfry-go/belfry/workload/driver"

// Watcher hears of this process's own claims and writes, in more detail than a notice has. Its methods must
// not block.
type Watcher interface {
	// Claimed follows a claim, which no store announces.
	Claimed(records []driver.Record)

	// Applying comes before a call to the store. The function that it returns, unless that is nil, is called
	// afterwards: with nil if the call has failed.
	Applying(changes []driver.Change) (done func(applied []bool))
}

// Watch sets the client's watcher. Call it only while the scheduler is being made.
func (c *Client) Watch(w Watcher) { c.watcher = w }
