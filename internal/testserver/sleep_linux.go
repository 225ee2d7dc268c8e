package testserver

import (
	"syscall"
	"time"
)

// sleepUntil is more precise than time.Sleep, which Linux's poller rounds to whole milliseconds in
// a process that is otherwise idle. That would add half again to a round trip of 2 ms.
func sleepUntil(t time.Time) {
	time.Sleep(time.Until(t) - 1500*time.Microsecond)
	for left := time.Until(t); left > 0; left = time.Until(t) {
		pause := syscall.NsecToTimespec(left.Nanoseconds())
		_ = syscall.Nanosleep(&pause, nil) // a signal only ends it early
	}
}
