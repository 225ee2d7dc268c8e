package rrule

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/belfry-go/belfry/internal/triggertext"
	"github.com/belfry-go/belfry/internal/wallclock"
)

var (
	// keyword matches a word that only a recurrence has.
	keyword = regexp.MustCompile(`(?i)(^|\s)(DTSTART|RRULE|RDATE|EXDATE|FREQ|BEGIN:V[A-Z]+)\b`)
	// lineStart matches the name with which a line begins.
	lineStart = regexp.MustCompile(`(?i)^\s*(DTSTART|RRULE|RDATE|EXDATE)\b`)
	// lineParts matches a line's name, its parameters and its value.
	lineParts = regexp.MustCompile(`^([\w-]+)((?:;[\w-]+=(?:"[^"]*"|[+-]\d\d:\d\d|[^;:]*))*):(.*)$`)
	// lineBreaks are the ways to write one. The last is how it comes out of many .env files.
	lineBreaks = strings.NewReplacer("\r\n", "\n", "\r", "\n", `\r\n`, "\n", `\n`, "\n")
)

// Recognize reports whether text is meant as a recurrence, whether or not it is a valid one.
func Recognize(text string) bool {
	// Cron expressions have neither character, and so are spared the search.
	return strings.ContainsAny(text, ":=") && keyword.MatchString(text)
}

// splitLines returns the logical lines of text, without spaces. They may be separated by spaces
// instead of line breaks, as String writes them, and they may be indented.
func splitLines(text string) []string {
	var unfolded strings.Builder
	for line := range strings.SplitSeq(lineBreaks.Replace(text), "\n") {
		// RFC 5545 folds a long line anywhere, with a line break and one space or tab.
		if line != "" && (line[0] == ' ' || line[0] == '\t') && !lineStart.MatchString(line) {
			unfolded.WriteString(line[1:])
		} else {
			unfolded.WriteString(" " + line)
		}
	}
	const separators = ",;:="
	var lines []string
	for word := range strings.FieldsSeq(unfolded.String()) {
		last := len(lines) - 1
		if last >= 0 && !lineStart.MatchString(word) &&
			(strings.ContainsAny(word[:1], separators) || strings.ContainsAny(lines[last][len(lines[last])-1:], separators)) {
			lines[last] += word
		} else {
			lines = append(lines, word)
		}
	}
	return lines
}

// source is a recurrence as it was written.
type source struct {
	start           dateLine
	rule            rule
	added, excluded []dateLine // RDATE and EXDATE
}

const example = "DTSTART;TZID=Europe/Paris:20300103T080000"

func parseSource(text string) (*source, error) {
	var s source
	seen := map[string]int{}
	for _, line := range splitLines(text) {
		if !strings.Contains(line, ":") && strings.Contains(strings.ToUpper(line), "FREQ=") && !lineStart.MatchString(line) {
			line = "RRULE:" + line
		}
		m := lineParts.FindStringSubmatch(line)
		if m == nil {
			return nil, fmt.Errorf("%q: a line has a name, a colon and a value, as in %s or RRULE:FREQ=DAILY", line, example)
		}
		name := strings.ToUpper(m[1])
		if err := s.addLine(name, m[2], m[3]); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		seen[name]++
	}
	switch {
	case seen["DTSTART"] == 0:
		return nil, fmt.Errorf("DTSTART is missing; it gives the rule its start, time of day and zone, as in %s", example)
	case seen["RRULE"] == 0:
		return nil, errors.New("RRULE is missing; add one such as RRULE:FREQ=WEEKLY, or write @at for a single time")
	case seen["DTSTART"] > 1 || len(s.start.values) > 1:
		return nil, errors.New("DTSTART is given more than once; further times go in RDATE")
	case seen["RRULE"] > 1:
		return nil, errors.New("RRULE is given more than once; make a schedule for each")
	}
	return &s, nil
}

func (s *source) addLine(name, parameters, value string) (err error) {
	var dates dateLine
	switch name {
	case "RRULE":
		if parameters != "" {
			return fmt.Errorf("%q: the line takes no parameter before its colon", parameters)
		}
		s.rule, err = parseRule(value)
	case "DTSTART":
		s.start, err = parseDateLine(name, parameters, value)
	case "RDATE":
		dates, err = parseDateLine(name, parameters, value)
		s.added = append(s.added, dates)
	case "EXDATE":
		dates, err = parseDateLine(name, parameters, value)
		s.excluded = append(s.excluded, dates)
	case "EXRULE":
		return errors.New("RFC 5545 no longer has it; list the dates in EXDATE, or narrow the RRULE")
	default:
		return errors.New("a recurrence has only DTSTART, RRULE, RDATE and EXDATE lines")
	}
	return err
}

// String writes the lines on one, in a fixed order.
func (s *source) String() string {
	lines := []string{s.start.String(), "RRULE:" + s.rule.String()}
	for _, dates := range [][]dateLine{s.added, s.excluded} {
		texts := mapped(dates, dateLine.String)
		slices.Sort(texts)
		lines = append(lines, slices.Compact(texts)...)
	}
	return strings.Join(lines, " ")
}

// dateLine is a DTSTART, RDATE or EXDATE line.
type dateLine struct {
	name   string
	zone   *wallclock.Zone // from TZID; nil without
	values []dateTime
}

func parseDateLine(name, parameters, value string) (line dateLine, err error) {
	line.name = name
	for parameter := range strings.SplitSeq(parameters, ";") {
		if err := line.setParameter(parameter); err != nil {
			return line, err
		}
	}
	parse := parseDateTime
	if name == "RDATE" {
		parse = func(text string) (dateTime, error) {
			start, _, _ := strings.Cut(text, "/") // a period's length means nothing to a trigger
			return parseDateTime(start)
		}
	}
	line.values, err = parseList(strings.ToUpper(value), parse, compareDateTimes)
	if err != nil {
		return line, err
	}
	for _, v := range line.values {
		if v.form == inUTC && line.zone != nil && line.zone.Name != "UTC" {
			return line, fmt.Errorf("%v ends in Z, which is UTC, but TZID names %s; drop one of them", v, line.zone.Name)
		}
	}
	return line, nil
}

func (l *dateLine) setParameter(parameter string) error {
	key, value, _ := strings.Cut(parameter, "=")
	value = triggertext.Unquote(value)
	switch strings.ToUpper(key) {
	case "":
	case "TZID":
		if l.zone != nil {
			return errors.New("TZID is given twice")
		}
		loc, err := wallclock.Load(value)
		if err != nil {
			return fmt.Errorf("TZID: %w", err)
		}
		zone := wallclock.ZoneOf(loc)
		l.zone = &zone
	case "VALUE": // each value shows its own type
		if !slices.Contains([]string{"DATE", "DATE-TIME", "PERIOD"}, strings.ToUpper(value)) {
			return fmt.Errorf("%q: VALUE is DATE-TIME, DATE or PERIOD", parameter)
		}
	default:
		return fmt.Errorf("%q: unknown parameter; write TZID or VALUE", parameter)
	}
	return nil
}

func (l dateLine) String() string {
	head := l.name
	if !slices.ContainsFunc(l.values, func(v dateTime) bool { return v.form != dateOnly }) {
		head += ";VALUE=DATE"
	}
	if l.zone != nil && strings.Contains(l.zone.Name, ":") {
		head += `;TZID="` + l.zone.Name + `"`
	} else if l.zone != nil {
		head += ";TZID=" + l.zone.Name
	}
	return head + ":" + strings.Join(mapped(l.values, dateTime.String), ",")
}

// dateTime is a date with or without a time, as written.
type dateTime struct {
	wall int64
	form dateForm
}

// dateForm is the layout of a dateTime, for package time.
type dateForm string

const (
	dateOnly dateForm = "20060102"
	local    dateForm = "20060102T150405"
	inUTC    dateForm = "20060102T150405Z"
)

func (d dateTime) isSet() bool     { return d.form != "" }
func (d dateTime) time() time.Time { return time.Unix(d.wall, 0).UTC() }
func (d dateTime) String() string  { return d.time().Format(string(d.form)) }

func compareDateTimes(a, b dateTime) int {
	return cmp.Or(cmp.Compare(a.wall, b.wall), cmp.Compare(a.form, b.form))
}

// dateTimeText also admits the dashes and colons of RFC 3339.
var dateTimeText = regexp.MustCompile(`^(\d{4})-?(\d\d)-?(\d\d)(?:(T\d\d):?(\d\d):?(\d\d)(Z)?)?$`)

func parseDateTime(text string) (dateTime, error) {
	m := dateTimeText.FindStringSubmatch(text)
	if m == nil {
		return dateTime{}, fmt.Errorf("%q is not a date and time such as 20300103T080000, with Z after it for UTC, or a date such as 20300103", text)
	}
	form := dateOnly
	if m[7] != "" {
		form = inUTC
	} else if m[4] != "" {
		form = local
	}
	t, err := time.Parse(string(form), strings.Join(m[1:], ""))
	if err != nil {
		return dateTime{}, fmt.Errorf("%q: there is no such date or time of day", text)
	}
	if t.Year() < firstYear {
		return dateTime{}, fmt.Errorf("%q: the year must be %d or later", text, firstYear)
	}
	return dateTime{t.Unix(), form}, nil
}

// instant returns when a time comes, in the given zone unless it is in UTC.
func (d dateTime) instant(zone *wallclock.Zone) int64 {
	if d.form == inUTC {
		return d.wall
	}
	return zone.Instant(d.wall)
}

// end returns the first instant after the whole of a date, or after a time.
func (d dateTime) end(zone *wallclock.Zone) int64 {
	if d.form == dateOnly {
		return zone.Instant(d.wall + wallclock.Day)
	}
	return d.instant(zone) + 1
}
