// Package taskid makes and reads the IDs of tasks.
//
// An ID is two numbers in hexadecimal: a serial, which is the time in nanoseconds made unique within
// a scheduler, and that scheduler's own random number. A closure's ID goes on with its index in the
// table of closures, so that finding it takes no map.
package taskid

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

const (
	serialLen = 16
	storedLen = 32
)

// Source makes the IDs of one scheduler. It is safe for concurrent use.
type Source struct {
	random uint64
	last   atomic.Int64
}

// NewSource returns a source with a random number of its own.
func NewSource() *Source { return &Source{random: rand.Uint64()} }

// Serials returns the first of n consecutive serials, which are higher than all before.
func (s *Source) Serials(n int, now time.Time) int64 {
	for {
		last := s.last.Load()
		first := max(last+1, now.UnixNano())
		if s.last.CompareAndSwap(last, first+int64(n)-1) {
			return first
		}
	}
}

// Stored returns the ID of a stored task.
func (s *Source) Stored(serial int64) driver.TaskID {
	return driver.TaskID(appendID(make([]byte, 0, storedLen), serial, s.random))
}

// Ref names a closure. Its ID is spelled out only when someone asks.
type Ref struct {
	Serial int64
	Index  int
}

// Closure returns the ID of a closure.
func (s *Source) Closure(ref Ref) driver.TaskID {
	text := append(appendID(make([]byte, 0, 48), ref.Serial, s.random), 'c')
	return driver.TaskID(strconv.AppendInt(text, int64(ref.Index), 10))
}

func appendID(text []byte, serial int64, random uint64) []byte {
	var id [storedLen / 2]byte
	binary.BigEndian.PutUint64(id[:], uint64(serial))
	binary.BigEndian.PutUint64(id[8:], random)
	return hex.AppendEncode(text, id[:])
}

// RefOf returns the closure that an ID would name.
func RefOf(id driver.TaskID) (Ref, bool) {
	if len(id) <= storedLen {
		return Ref{}, false
	}
	index, err := strconv.Atoi(string(id[storedLen+1:]))
	return Ref{Serial(id), index}, err == nil && index >= 0
}

// Serial returns the first number of an ID, or 0 if it has none.
func Serial(id driver.TaskID) int64 {
	n, _ := strconv.ParseUint(string(id[:min(len(id), serialLen)]), 16, 64)
	return int64(n)
}

// Offset returns the stored ID whose serial is n higher, as the later tasks of one submission have.
func Offset(id driver.TaskID, n int) driver.TaskID {
	return driver.TaskID(fmt.Sprintf("%016x%s", Serial(id)+int64(n), id[serialLen:]))
}

// Neighbour returns the stored ID that comes just after id, or with a step of -1 just before it.
func Neighbour(id driver.TaskID, step int64) driver.TaskID {
	n, _ := new(big.Int).SetString(string(id), 16)
	return driver.TaskID(fmt.Sprintf("%032x", n.Add(n, big.NewInt(step))))
}

// Below returns an ID that is lower than that of any task submitted at t or later.
func Below(t time.Time) driver.TaskID {
	nanoseconds := max(t.Sub(time.Unix(0, 0)), 1) // which stops at the largest Duration
	return driver.TaskID(appendID(nil, int64(nanoseconds)-1, math.MaxUint64))
}

// IsStored reports whether an ID has the form of one in a store.
func IsStored(id driver.TaskID) bool {
	for _, c := range []byte(id) {
		if (c < '0' || c > '9') && (c < 'a' || c > 'f') {
			return false
		}
	}
	return len(id) == storedLen
}

// StoredPart cuts a closure's ID to one that a store can compare its own with.
func StoredPart(id driver.TaskID) driver.TaskID { return id[:min(len(id), storedLen)] }

// Clean undoes what copying an ID may do to it, such as PostgreSQL's showing it as a UUID.
func Clean(id driver.TaskID) driver.TaskID {
	if IsStored(id) {
		return id
	}
	cleaned := driver.TaskID(strings.ToLower(strings.ReplaceAll(strings.TrimSpace(string(id)), "-", "")))
	if len(cleaned) < storedLen {
		return id // it is no ID, and an error should quote it as it came
	}
	return cleaned
}
