package cronexpr

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strings"
	"sync"
	"time"
	"unicode"
)

// zone is a location with the name that stands for it in text.
type zone struct {
	loc    *time.Location
	name   string
	fixed  bool // the offset never changes
	offset int64
}

// zoneOf names a location so that the name means the same on every host. The name of time.Local
// depends on $TZ, and that of a time.FixedZone is any label, so neither is used.
func zoneOf(loc *time.Location) zone {
	t := time.Unix(0, 0).In(loc)
	_, offset := t.Zone()
	start, end := t.ZoneBounds()
	z := zone{loc: loc, name: loc.String(), fixed: start.IsZero() && end.IsZero(), offset: int64(offset)}
	switch {
	case loc == time.Local && loc != time.UTC:
		z.name = "Local"
	case z.fixed && offset == 0:
		z.name = "UTC"
	case z.fixed:
		z.name = offsetName(offset)
	}
	return z
}

func offsetName(offset int) string {
	sign := "+"
	if offset < 0 {
		sign, offset = "-", -offset
	}
	return sign + clockText(offset/3600, offset/60%60, offset%60)
}

// prefixed returns an expression's text with the prefix that puts it in z.
func (z *zone) prefixed(text string) string {
	if z.name == "UTC" {
		return text
	}
	return "CRON_TZ=" + z.name + " " + text
}

// period returns the zone's offset at the instant t, and a later instant up to which it holds.
func (z *zone) period(t int64) (offset, end int64) {
	at := time.Unix(t, 0).In(z.loc)
	_, seconds := at.Zone()
	_, until := at.ZoneBounds()
	switch end = until.Unix(); {
	case until.IsZero():
		end = math.MaxInt64 / 2 // with room to add an offset
	case end <= t:
		// Past the zone's table, ZoneBounds ends each year after 365 days, leap years too.
		end = t - t%day + day
	}
	return int64(seconds), end
}

// CutZone splits a CRON_TZ= or TZ= prefix off text, and trims the rest. Without a prefix, loc is nil.
// Like Parse, it refuses text over 1 KiB.
func CutZone(text string) (loc *time.Location, rest string, err error) {
	if len(text) > maxLength {
		return nil, "", fmt.Errorf("the expression is %d bytes long, and the limit is %d (1 KiB)", len(text), maxLength)
	}
	text = strings.TrimSpace(text)
	key, rest, found := strings.Cut(text, "=")
	if key = strings.TrimSpace(key); !found || !strings.EqualFold(key, "CRON_TZ") && !strings.EqualFold(key, "TZ") {
		return nil, text, nil
	}
	name, rest := strings.TrimSpace(rest), ""
	if i := strings.IndexFunc(name, unicode.IsSpace); i >= 0 {
		name, rest = name[:i], strings.TrimSpace(name[i:])
	}
	if loc, err = loadZone(name); err != nil {
		return nil, "", fmt.Errorf("time zone %q: %w", name, err)
	}
	return loc, rest, nil
}

// loaded maps the names of the zone database, and only those, to their locations.
var loaded sync.Map

var (
	// zoneName admits one spelling of each path, which keeps loaded bounded.
	zoneName   = regexp.MustCompile(`^[A-Za-z][\w+-]*(/[\w+-]+)*$`)
	zoneOffset = regexp.MustCompile(`^([+-])([01]\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?$`)
	posixZone  = regexp.MustCompile(`(?i)^(UTC|GMT)[+-]\d`)
)

func loadZone(name string) (*time.Location, error) {
	if loc, ok := loaded.Load(name); ok {
		return loc.(*time.Location), nil
	}
	if strings.EqualFold(name, "Local") {
		return time.Local, nil
	}
	if m := zoneOffset.FindStringSubmatch(name); m != nil {
		offset := 0
		for _, part := range m[2:] {
			n, _ := number(part)
			offset = offset*60 + n
		}
		if m[1] == "-" {
			offset = -offset
		}
		return time.FixedZone(name, offset), nil
	}
	if !zoneName.MatchString(name) {
		return nil, errors.New("write a name such as Europe/Paris, or an offset such as +05:30")
	}
	for _, spelling := range []string{respell(name), name} {
		if loc, ok := loaded.Load(spelling); ok {
			return loc.(*time.Location), nil
		}
		if loc, err := time.LoadLocation(spelling); err == nil {
			loaded.Store(strings.Clone(spelling), loc)
			return loc, nil
		}
	}
	if posixZone.MatchString(name) {
		return nil, errors.New("systems disagree on what its sign means; write an offset such as +05:30 (east of Greenwich), or a name such as Europe/Paris")
	}
	return nil, errors.New(`not known on this host; names look like Europe/Paris, and if this one is right, import _ "time/tzdata" to build the zone database into the program`)
}

// oddWords are the words in the zone database's names that are not simply capitalized.
var oddWords = strings.Fields(`au es of ACT CET CHAT CST6CDT EET EST EST5EDT GB GMT GMT0 HST IN LHI
	MET MST MST7MDT NSW NZ PRC PST8PDT ROC ROK SU UCT US UTC WET
	BajaNorte BajaSur ComodRivadavia DeNoronha DumontDUrville EasterIsland McMurdo`)

var zoneWord = regexp.MustCompile(`[A-Za-z\d]+`)

// respell gives a zone's name the database's case. Left to time.LoadLocation, europe/paris would
// load on some file systems and not on others.
func respell(name string) string {
	return zoneWord.ReplaceAllStringFunc(name, func(word string) string {
		for _, odd := range oddWords {
			if strings.EqualFold(word, odd) {
				return odd
			}
		}
		return strings.ToUpper(word[:1]) + strings.ToLower(word[1:])
	})
}
