package cronexpr

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/belfry-go/belfry/internal/wallclock"
)

// adviser adds to an error what to write instead, when the text looks like another system's or like a
// common slip. Its advice must mean what the text meant: where that is in doubt, it gives none.
type adviser struct {
	zonePrefix string // of the refused text, which the advice must keep
}

// write advises the given fields, in the zone of the refused text.
func (a adviser) write(words ...string) string {
	return fmt.Sprintf("write %q", a.zonePrefix+strings.Join(words, " "))
}

// explain returns err, the reason why text does not parse, with advice if there is any.
func (a adviser) explain(text string, err error) error {
	if errors.Is(err, errForeignCharacter) {
		return a.foreignCharacter(text)
	}
	words := tidyWords(text)
	for _, advise := range []func([]string, error) error{
		a.awsForm, a.misplacedZone, a.awsOrder, a.spacedList, a.command, a.quartzYear, a.largeStep, a.straySpace,
	} {
		if advised := advise(words, err); advised != nil {
			return advised
		}
	}
	return err
}

func valid(words []string) bool {
	_, err := parseText(strings.Join(words, " "))
	return err == nil
}

// foreignCharacter names the first character that has no place in an expression, and points out
// look-alikes from input methods.
func (a adviser) foreignCharacter(text string) error {
	r, _ := utf8.DecodeRuneInString(text[strings.IndexFunc(text, isForeign):])
	kind := "not ASCII"
	if r == '，' {
		kind = "a full-width comma"
	} else if unicode.IsControl(r) {
		kind = "a control character"
	}
	cause := fmt.Sprintf("%q (%U) is %s", r, r, kind)
	typed := strings.Fields(text)
	at := slices.IndexFunc(typed, func(word string) bool { return strings.ContainsRune(word, r) })
	if at >= 0 && (len(typed) == 5 || len(typed) == 6) {
		cause = fmt.Sprintf("%s %q: %s", fields[at+len(fields)-len(typed)].name, typed[at], cause)
	}
	if words := strings.Fields(strings.Map(toASCII, text)); valid(words) {
		return fmt.Errorf("%s; %s", cause, a.write(words...))
	}
	return errors.New(cause)
}

// toASCII returns the character that r is mistaken for, or -1 if it is invisible.
func toASCII(r rune) rune {
	switch {
	case r >= '！' && r <= '～': // the full-width forms are in ASCII's order
		return r - '！' + '!'
	case r == '、':
		return ','
	case r == '∗':
		return '*'
	case unicode.Is(unicode.Cf, r):
		return -1
	}
	return r
}

var (
	awsCron   = regexp.MustCompile(`(?i)^cron ?\((.*)\)$`)
	awsRate   = regexp.MustCompile(`(?i)^rate ?\((\d{1,5}) (minute|hour|day)s?\)$`)
	yearField = regexp.MustCompile(`^(\*|\d{4}[-,/\d]*)$`)
)

// awsForm recognizes "cron(0 9 ? * 2-6 *)" and "rate(5 minutes)".
func (a adviser) awsForm(words []string, _ error) error {
	text := strings.Join(words, " ")
	if m := awsCron.FindStringSubmatch(text); m != nil {
		return fmt.Errorf("cron(...) is AWS's form, which ends with a year and counts Sunday as 1: %s", a.fromAWS(strings.Fields(m[1])))
	}
	m := awsRate.FindStringSubmatch(text)
	if m == nil {
		return nil
	}
	n, _ := number(m[1])
	unit := strings.ToLower(m[2][:1])
	if unit == "d" {
		n, unit = 24*n, "h"
	}
	return fmt.Errorf(`rate(...) is AWS's form: write "@every %d%s"`, n, unit)
}

// awsOrder recognizes AWS's six fields, and tells them from a slip in ours such as "0 0 24 * * *".
func (a adviser) awsOrder(words []string, err error) error {
	if len(words) != 6 || !yearField.MatchString(words[5]) || !valid(words[:5]) {
		return nil
	}
	if words[2] != "?" && words[4] != "?" && words[5] == "*" && !strings.ContainsFunc(words[3]+words[4], unicode.IsLetter) {
		return nil
	}
	return fmt.Errorf("%w; six fields begin with seconds here, so if this is AWS's order, with a year last, %s", err, a.fromAWS(words))
}

// fromAWS says how to write AWS's six fields in this dialect.
func (a adviser) fromAWS(words []string) string {
	if len(words) == 5 || len(words) == 6 {
		named, ok := quartzWeekdays(words[4])
		if ours := append(slices.Clone(words[:4]), named); ok && valid(ours) {
			if len(words) == 6 && words[5] != "*" {
				return a.write(ours...) + ", which runs every year"
			}
			return a.write(ours...)
		}
	}
	return "write the first five fields alone, with days of the week by name"
}

// misplacedZone recognizes a zone that follows the fields, or precedes them without CRON_TZ=.
func (a adviser) misplacedZone(words []string, _ error) error {
	if len(words) < 2 {
		return nil
	}
	last := len(words) - 1
	name, rest := bareZone(words[last]), words[:last]
	if !valid(rest) || !meantAsZone(name) {
		name, rest = bareZone(words[0]), words[1:]
	}
	if !valid(rest) || !meantAsZone(name) {
		return nil
	}
	const cause = "a time zone goes first, after CRON_TZ="
	loc, err := wallclock.Load(name)
	if err != nil {
		return fmt.Errorf("%s; %w", cause, err)
	}
	zone := wallclock.ZoneOf(loc)
	if a.zonePrefix != "" && a.zonePrefix != zonePrefix(&zone) {
		return fmt.Errorf("time zone %q: the expression is in another zone already", name)
	}
	return fmt.Errorf("time zone %q: %s: %s", name, cause, adviser{"CRON_TZ=" + zone.Name + " "}.write(rest...))
}

// meantAsZone reports whether a word is more likely a zone than a mistyped field, as -1 or +5 is.
func meantAsZone(word string) bool {
	_, isNumber := number(strings.TrimLeft(word, "+-"))
	return (!isNumber || len(word) == len("+0900")) && wallclock.LooksLikeZone(word)
}

// bareZone strips a word of what people put around a zone's name.
func bareZone(word string) string {
	name, _ := cutZoneKey(word)
	return strings.Trim(name, `()[]"'`)
}

// spacedList recognizes "0 9 * * MON WED FRI".
func (a adviser) spacedList(words []string, err error) error {
	first := slices.IndexFunc(words, isWeekdayName)
	if first < 0 || first == len(words)-1 {
		return nil
	}
	days := words[first:]
	listed := append(slices.Clone(words[:first]), strings.Join(days, ","))
	if slices.ContainsFunc(days, func(word string) bool { return !isWeekdayName(word) }) || !valid(listed) {
		return nil
	}
	return fmt.Errorf("%w; a list needs commas, so perhaps %s", err, a.write(listed...))
}

func isWeekdayName(word string) bool {
	_, isNumber := number(word)
	_, err := fields[dayOfWeek].value(word)
	return err == nil && !isNumber
}

var (
	// commandStart matches a word that can begin a shell command, and rules out most mistyped fields.
	commandStart = regexp.MustCompile(`^[A-Za-z_./~$\[(][^#,*]*$`)
	// timeWord matches words with which people go on describing a schedule.
	timeWord = regexp.MustCompile(`(?i)^(\d*[ap]\.?m\.?|at|in|on|every|except|only|until|time|noon|midnight|week(day|end)s?)$`)
)

// command recognizes a whole crontab line.
func (a adviser) command(words []string, err error) error {
	for _, n := range []int{6, 5, 1} {
		if len(words) <= n || !commandStart.MatchString(words[n]) || !valid(words[:n]) {
			continue
		}
		// Only the first words are examined, since each may cost a search of the zone database.
		if slices.ContainsFunc(words[n:min(n+3, len(words))], describesTime) {
			return fmt.Errorf("%q follows the fields, which must say all that there is to say about time; a zone goes first, after CRON_TZ=", strings.Join(words[n:], " "))
		}
		advice, rest := a.write(words[:n]...), strings.Join(words[n:], " ")
		if len(words) == 6 && n == 5 { // as likely a mistyped day of the week
			return fmt.Errorf("%w; if %q is a crontab line's command, leave it out: %s", err, rest, advice)
		}
		return fmt.Errorf("%q looks like a crontab line's command, whose work belongs in the job: %s", rest, advice)
	}
	return nil
}

// describesTime reports whether dropping a word could change when a schedule is meant to run.
func describesTime(word string) bool {
	return timeWord.MatchString(word) || isWeekdayName(word) || wallclock.LooksLikeZone(bareZone(word))
}

// quartzYear recognizes seven fields that are right in Quartz.
func (a adviser) quartzYear(words []string, err error) error {
	if len(words) != 7 || !yearField.MatchString(words[6]) {
		return nil
	}
	named, ok := quartzWeekdays(words[dayOfWeek])
	ours := append(slices.Clone(words[:dayOfWeek]), named)
	switch {
	case !ok || !valid(ours):
		return nil
	case words[6] == "*":
		return fmt.Errorf("%w: %s", err, a.write(ours...))
	}
	return fmt.Errorf("%w; to run every year, drop the field: %s", err, a.write(ours...))
}

// largeStep recognizes "*/90". It offers a fixed period only if that drops nothing else of the text.
func (a adviser) largeStep(words []string, err error) error {
	var large *stepError
	if !errors.As(err, &large) || large.step == huge {
		return nil
	}
	index := large.field.index
	if len(words) == 5 {
		words = append([]string{"0"}, words...)
	}
	onlyStep := index <= hour && !strings.Contains(words[index], ",") && (large.start == "*" || large.start == "0")
	for i, word := range words {
		n, isNumber := number(word)
		if i < index && (!isNumber || n != 0) || i > index && word != "*" && word != "?" {
			onlyStep = false
		}
	}
	if onlyStep {
		wholeDays := large.step%[...]int{second: wallclock.Day, minute: 24 * 60, hour: 24}[index] == 0
		if !wholeDays || a.zonePrefix == "" { // a period of days would not keep to the zone's clock
			return fmt.Errorf("%w; for a fixed period %s", err, a.write(fmt.Sprintf("@every %d%c", large.step, "smh"[index])))
		}
	}
	start, _, _ := strings.Cut(large.start, "-")
	if start == "*" || start == "?" {
		start = fmt.Sprint(large.field.min)
	}
	frequency := [...]string{"SECONDLY", "MINUTELY", "HOURLY", "DAILY", "MONTHLY", "DAILY"}[index]
	return fmt.Errorf("%w; other crons match only its first value, so for that write %s in its place; "+
		"an even period needs a recurrence, with RRULE:FREQ=%s;INTERVAL=%d", err, start, frequency, large.step)
}

// looseJoint matches the spaces in "1 ,5" and "*/ 5".
var looseJoint = regexp.MustCompile(` ?([-,/#]) ?`)

// straySpace recognizes a space that splits a field in two.
func (a adviser) straySpace(words []string, err error) error {
	tight := strings.Fields(looseJoint.ReplaceAllString(strings.Join(words, " "), "$1"))
	if !valid(tight) {
		return nil
	}
	return fmt.Errorf("%w; a space ends a field, so perhaps %s", err, a.write(tight...))
}

// weekdayNumber matches a number that stands for a day, rather than a step or a week.
var weekdayNumber = regexp.MustCompile(`(^|[,-])\d+`)

// quartzWeekdays rewrites the day numbers of Quartz and AWS, 1 for Sunday to 7 for Saturday, as
// names. It reports false if a number is not one of those.
func quartzWeekdays(text string) (named string, ok bool) {
	ok = true
	named = weekdayNumber.ReplaceAllStringFunc(text, func(match string) string {
		digits := strings.TrimLeft(match, ",-")
		name := "?"
		if n, _ := number(digits); n >= 1 && n <= 7 {
			name = strings.ToUpper(fields[dayOfWeek].names[n-1][:3])
		} else {
			ok = false
		}
		return strings.TrimSuffix(match, digits) + name
	})
	return named, ok
}
