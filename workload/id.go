package workload

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// TaskID identifies a task. IDs sort by the time of submission. They are not secrets: one can be
// guessed from another.
type TaskID string

// An ID is two numbers in hexadecimal: a serial, which is the time in nanoseconds made unique
// within the scheduler, and the scheduler's own random number. A closure's ID goes on with its place
// in the table, so that finding it takes no map.
const storedIDLen = 32

// serials hands out rising numbers.
type serials struct{ last atomic.Int64 }

// take returns the first of n consecutive serials.
func (s *serials) take(n int, now time.Time) int64 {
	for {
		last := s.last.Load()
		first := max(last+1, now.UnixNano())
		if s.last.CompareAndSwap(last, first+int64(n)-1) {
			return first
		}
	}
}

func (s *Scheduler) appendID(text []byte, serial int64) []byte {
	var id [storedIDLen / 2]byte
	binary.BigEndian.PutUint64(id[:], uint64(serial))
	binary.BigEndian.PutUint64(id[8:], s.random)
	return hex.AppendEncode(text, id[:])
}

func (s *Scheduler) storedID(serial int64) TaskID {
	return TaskID(s.appendID(make([]byte, 0, storedIDLen), serial))
}

// ref names a closure. Its ID is spelled out only when someone asks.
type ref struct {
	serial int64
	place  int
}

func (s *Scheduler) closureID(r ref) TaskID {
	text := append(s.appendID(make([]byte, 0, 48), r.serial), 'c')
	return TaskID(strconv.AppendInt(text, int64(r.place), 10))
}

// place returns where a closure with this ID would be.
func (id TaskID) place() (int, bool) {
	if len(id) <= storedIDLen {
		return 0, false
	}
	place, err := strconv.Atoi(string(id[storedIDLen+1:]))
	return place, err == nil && place >= 0
}

// serial returns the first number of the ID.
func (id TaskID) serial() int64 {
	n, _ := strconv.ParseUint(string(id[:min(len(id), storedIDLen/2)]), 16, 64) // 0 sorts first
	return int64(n)
}

// stored reports whether the ID has the form of one in a store.
func (id TaskID) stored() bool {
	for _, c := range []byte(id) {
		if (c < '0' || c > '9') && (c < 'a' || c > 'f') {
			return false
		}
	}
	return len(id) == storedIDLen
}

// clean undoes what copying an ID may do to it, such as PostgreSQL's showing it as a UUID.
func (id TaskID) clean() TaskID {
	if id.stored() {
		return id
	}
	return TaskID(strings.ToLower(strings.ReplaceAll(strings.TrimSpace(string(id)), "-", "")))
}

func notFound(id TaskID) error { return fmt.Errorf("%w: %.64q", ErrNotFound, id) }
