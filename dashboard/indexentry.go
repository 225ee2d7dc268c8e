package dashboard

import (
	"hash/crc32"
	"time"
	"unique"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/operate"
	"github.com/belfry-go/belfry/workload"
)

// storedMark ends the name of a stored schedule where it is listed among the others, whose names it may share.
// No name has a control character.
const storedMark = "\tstored"

// indexEntry is what a [storedIndex] keeps of a schedule. There may be a million, so it is small, and has
// ready whatever a page would otherwise work out for each.
type indexEntry struct {
	key                     string // the name, and then storedMark
	foldedName, foldedGroup string
	trigger                 unique.Handle[string]
	nextDueMilli            int64  // since 1970, or 0 if there is none
	hash                    uint32 // of the name, for sampling
	listState
}

func newIndexEntry(s *workload.StoredSchedule) indexEntry {
	e := indexEntry{
		key: s.Name + storedMark, foldedGroup: fold(s.Group), trigger: unique.Make(s.Trigger), hash: crc32.ChecksumIEEE([]byte(s.Name)),
		listState: listStateOf(belfry.Summary{
			Running: s.Running, Paused: s.Paused, Troubled: len(operate.ProblemsOfStored(s)) > 0, LastOutcome: s.Last.Outcome,
		}),
	}
	e.foldedName = fold(e.name()) // which shares the key's bytes if it is the same
	if !s.NextDue.IsZero() {
		e.nextDueMilli = s.NextDue.UnixMilli()
	}
	return e
}

func (e *indexEntry) name() string { return e.key[:len(e.key)-len(storedMark)] }

func (e *indexEntry) nextDue() time.Time {
	if e.nextDueMilli == 0 {
		return time.Time{}
	}
	return time.UnixMilli(e.nextDueMilli)
}
