package triggertext

import (
	"cmp"
	"errors"
	"regexp"
	"strings"
	"time"
)

// The keywords of the clauses that may follow a trigger.
const (
	From     = "@from"
	Until    = "@until"
	Workdays = "@workdays"
)

// CutLastClause splits text at its last @from, @until or @workdays. If it has none, keyword is empty.
func CutLastClause(text string) (before, keyword, argument string) {
	at := strings.LastIndexByte(text, '@')
	if at < 0 {
		return text, "", ""
	}
	words := strings.Fields(text[at:])
	keyword = strings.ToLower(words[0])
	if keyword != From && keyword != Until && keyword != Workdays {
		return text, "", ""
	}
	return strings.TrimSpace(text[:at]), keyword, strings.Join(words[1:], " ")
}

// instantText matches the date, the hour and minute, the seconds, and the offset's hours and minutes.
var instantText = regexp.MustCompile(`^(\d{4}-\d\d-\d\d)[T ](\d?\d:\d\d)(:\d\d(?:[.,]\d+)?)? ?(?:Z|UTC|GMT|([+-]\d\d)(?::?(\d\d))?)$`)

// ParseInstant reads an RFC 3339 time. It may have a space for the T, no seconds, or an offset without
// a colon, but it must have an offset.
func ParseInstant(text string) (time.Time, error) {
	m := instantText.FindStringSubmatch(strings.ToUpper(text))
	if m == nil {
		return time.Time{}, errors.New("write an RFC 3339 time with its offset, such as 2030-01-02T15:04:05Z")
	}
	seconds, offset := cmp.Or(m[3], ":00"), "Z"
	if m[4] != "" {
		offset = m[4] + ":" + cmp.Or(m[5], "00")
	}
	at, err := time.Parse(time.RFC3339, m[1]+"T"+m[2]+seconds+offset)
	if err != nil {
		return time.Time{}, errors.New("there is no such date, time of day or offset")
	}
	return at, CheckInstant(at)
}

// CheckInstant refuses a time that [FormatInstant] cannot write, or that would be taken for none.
func CheckInstant(at time.Time) error {
	if !at.After(time.Time{}) || at.UTC().Year() > 9999 {
		return errors.New("the time must be set, and before the year 10000")
	}
	return nil
}

// FormatInstant writes a time in UTC, so that its text does not depend on its location.
func FormatInstant(at time.Time) string { return at.UTC().Format(time.RFC3339Nano) }

// ParseBound reads the argument of a @from or an @until clause. The other bound is zero.
func ParseBound(keyword, argument string) (from, until time.Time, err error) {
	at, err := ParseInstant(argument)
	if keyword == From {
		return at, time.Time{}, err
	}
	return time.Time{}, at, err
}
