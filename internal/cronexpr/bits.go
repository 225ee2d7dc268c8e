package cronexpr

import (
	"hash/maphash"
	"sync/atomic"

	"github.com/robfig/cron/v3"
)

// star is the bit by which robfig/cron marks a field as unrestricted.
const star = 1 << 63

// parsers turn the values, ranges and steps of one field into a bit set. They only see text that
// field.read wrote, because they let mistakes such as "*-5" and "*/90" through, and panic on others.
var parsers = [len(fields)]cron.Parser{
	cron.NewParser(cron.Second), cron.NewParser(cron.Minute), cron.NewParser(cron.Hour),
	cron.NewParser(cron.Dom), cron.NewParser(cron.Month), cron.NewParser(cron.Dow),
}

// recent holds the parsers' answers, by the hash of the text. Thousands of different expressions have
// few different fields, and this cuts the time to parse one by more than half.
var (
	recent     [len(fields)][512]atomic.Pointer[parsedField]
	recentSeed = maphash.MakeSeed()
)

type parsedField struct {
	spec   string
	values set
}

// values returns the bit set of the items that read has written, with the star if they have one.
func (f *field) values(spec []byte) (set, error) {
	if len(spec) == 0 {
		return 0, nil
	}
	slot := &recent[f.index][maphash.Bytes(recentSeed, spec)%uint64(len(recent[0]))]
	if known := slot.Load(); known != nil && known.spec == string(spec) {
		return known.values, nil
	}
	p := &parsedField{spec: string(spec)}
	parsed, err := parsers[f.index].Parse(p.spec[:len(p.spec)-1]) // without the last item's comma
	if err != nil {
		return 0, err
	}
	p.values = setsOf(parsed.(*cron.SpecSchedule))[f.index]
	slot.Store(p)
	return p.values, nil
}

func setsOf(s *cron.SpecSchedule) [len(fields)]set {
	return [...]set{set(s.Second), set(s.Minute), set(s.Hour), set(s.Dom), set(s.Month), set(s.Dow)}
}
