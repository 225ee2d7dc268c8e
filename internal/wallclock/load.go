package wallclock

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"
)

// loaded maps the names of the zone database, and only those, to their locations.
var loaded sync.Map

var (
	// zoneName admits one spelling of each path, which keeps loaded bounded.
	zoneName = regexp.MustCompile(`^[A-Za-z][\w+-]*(/[\w+-]+)*$`)
	// offsetText matches +05:30, +0530, +5:30, +05 and +05:30:15.
	offsetText = regexp.MustCompile(`^([+-])([01]?\d|2[0-3])(?::?([0-5]\d)(?::([0-5]\d))?)?$`)
	// posixZone matches UTC+8, which is east of Greenwich to most people and west of it to POSIX.
	posixZone = regexp.MustCompile(`(?i)^(?:UTC|GMT)([+-].*)$`)
)

// Load finds a zone by its name, in any case, or by its offset.
func Load(name string) (*time.Location, error) {
	if loc, ok := lookUp(name); ok {
		return loc, nil
	}
	return nil, fmt.Errorf("time zone %q: %w", name, whyUnknown(name))
}

// LooksLikeZone reports whether a word is meant as a zone, whether or not it can be loaded.
func LooksLikeZone(word string) bool {
	if _, ok := lookUp(word); ok {
		return true
	}
	area, _, hasCity := strings.Cut(respell(word), "/")
	for _, known := range areas {
		if hasCity && area == known {
			return true
		}
	}
	return posixZone.MatchString(word) || suggest(word) != ""
}

func lookUp(name string) (*time.Location, bool) {
	if loc, ok := loaded.Load(name); ok {
		return loc.(*time.Location), true
	}
	if strings.EqualFold(name, "Local") {
		return time.Local, true
	}
	if offset, ok := parseOffset(name); ok {
		return time.FixedZone(offsetName(offset), offset), true
	}
	if offset, ok := parsePOSIX(name); ok && offset == 0 || strings.EqualFold(name, "Z") {
		return time.UTC, true
	}
	if !zoneName.MatchString(name) {
		return nil, false
	}
	for _, spelling := range []string{respell(name), name} {
		if loc, ok := loaded.Load(spelling); ok {
			return loc.(*time.Location), true
		}
		if loc, err := time.LoadLocation(spelling); err == nil {
			loaded.Store(strings.Clone(spelling), loc)
			return loc, true
		}
	}
	return nil, false
}

// parseOffset returns the seconds that an offset lies east of Greenwich.
func parseOffset(text string) (offset int, ok bool) {
	m := offsetText.FindStringSubmatch(text)
	if m == nil {
		return 0, false
	}
	for _, part := range m[2:] {
		n, _ := strconv.Atoi(part) // a part that is left out is 0
		offset = offset*60 + n
	}
	if m[1] == "-" {
		offset = -offset
	}
	return offset, true
}

// parsePOSIX returns the offset that is written in a name such as UTC+8.
func parsePOSIX(name string) (offset int, ok bool) {
	if m := posixZone.FindStringSubmatch(name); m != nil {
		return parseOffset(m[1])
	}
	return 0, false
}

func whyUnknown(name string) error {
	if offset, ok := parsePOSIX(name); ok {
		written, reversed := "east", "west"
		if offset < 0 {
			written, reversed = reversed, written
		}
		return fmt.Errorf("systems disagree on what its sign means; write %s for %s of Greenwich, %s for %s as in POSIX, or a name such as Europe/Paris",
			offsetName(offset), written, offsetName(-offset), reversed)
	}
	if names := suggest(name); names != "" {
		return fmt.Errorf("not the name of one zone; write %s", names)
	}
	if !zoneName.MatchString(name) {
		return errors.New("write a name such as Europe/Paris, or an offset such as +05:30")
	}
	return errors.New(`not known on this host; names look like Europe/Paris, and if this one is right, import _ "time/tzdata" to build the zone database into the program`)
}

var areas = strings.Fields("Africa America Antarctica Asia Atlantic Australia Europe Indian Pacific US Etc")

// suggest returns the zones that an abbreviation or a city may stand for, or "".
func suggest(name string) string {
	for _, row := range abbreviations {
		for short := range strings.FieldsSeq(row.short) {
			if strings.EqualFold(name, short) {
				return row.zones
			}
		}
	}
	for _, area := range areas {
		if loc, ok := lookUp(area + "/" + name); ok {
			return loc.String()
		}
	}
	return ""
}

// abbreviations are never read as zones. Many stand for several, and the others do not say whether
// summer time is meant to apply.
var abbreviations = []struct{ short, zones string }{
	{"PST", "America/Los_Angeles, or Asia/Manila for the Philippines"},
	{"PDT PT Pacific", "America/Los_Angeles"},
	{"MDT MT Mountain", "America/Denver, or America/Phoenix for Arizona"},
	{"CST", "America/Chicago, or Asia/Shanghai for China"},
	{"CDT CT Central", "America/Chicago"},
	{"EDT ET Eastern", "America/New_York"},
	{"AKST AKDT", "America/Anchorage"},
	{"AST ADT", "America/Halifax, America/Puerto_Rico or Asia/Riyadh"},
	{"NST NDT", "America/St_Johns"},
	{"BRT", "America/Sao_Paulo"},
	{"ART", "America/Argentina/Buenos_Aires"},
	{"BST", "Europe/London, or Asia/Dhaka for Bangladesh"},
	{"WEST", "Europe/Lisbon"},
	{"CEST MEZ MESZ", "a city's zone, such as Europe/Paris or Europe/Berlin"},
	{"EEST", "a city's zone, such as Europe/Athens or Europe/Helsinki"},
	{"MSK", "Europe/Moscow"},
	{"WAT", "Africa/Lagos"},
	{"CAT", "Africa/Maputo"},
	{"EAT", "Africa/Nairobi"},
	{"SAST", "Africa/Johannesburg"},
	{"GST", "Asia/Dubai"},
	{"PKT", "Asia/Karachi"},
	{"IST", "Asia/Kolkata for India, Europe/Dublin for Ireland or Asia/Jerusalem for Israel"},
	{"ICT", "Asia/Bangkok"},
	{"WIB", "Asia/Jakarta"},
	{"SGT", "Asia/Singapore"},
	{"HKT", "Asia/Hong_Kong"},
	{"PHT", "Asia/Manila"},
	{"KST", "Asia/Seoul"},
	{"JST", "Asia/Tokyo"},
	{"AWST", "Australia/Perth"},
	{"ACST ACDT", "Australia/Adelaide, or Australia/Darwin"},
	{"AEST AEDT AET", "Australia/Sydney, or Australia/Brisbane for Queensland"},
	{"NZST NZDT", "Pacific/Auckland"},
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
