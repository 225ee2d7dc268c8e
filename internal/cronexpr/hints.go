package cronexpr

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

func (f *field) outOfRange(text string, n int) error {
	advice := ""
	switch {
	case f.index == hour && n == 24:
		advice = "; write 0 for midnight, or 23 for the day's last hour"
	case f.index <= minute && n == 60:
		advice = fmt.Sprintf("; write 0 for the start of each %s, or 59 for its last %s", fields[f.index+1].name, f.name)
	case f.index == dayOfMonth && n == 32:
		advice = "; write L for the month's last day"
	case f.index == month && n == 0:
		advice = "; write 1 or JAN for January"
	case f.index == dayOfMonth && n == 0:
		advice = "; write * for every day"
	}
	return fmt.Errorf("%s is out of range (%d to %d)%s", text, f.min, f.top(), advice)
}

func (f *field) notAValue(text string) error {
	switch {
	case text == "?" && f.index != dayOfMonth && f.index != dayOfWeek:
		return errors.New("? stands only in the two day fields; write * instead")
	case f.names != nil:
		return fmt.Errorf("%q is neither a number from %d to %d nor a name such as %s or %s",
			text, f.min, f.top(), strings.ToUpper(f.names[1][:3]), f.names[1])
	}
	return fmt.Errorf("%q is not a number from %d to %d", text, f.min, f.max)
}

func (f *field) stepTooLarge(step int) error {
	cause := fmt.Sprintf("the step is larger than the field, which starts again after %d values", f.size())
	var period string
	switch {
	case step == huge || f.index == month:
		return errors.New(cause)
	case f.index <= hour:
		period = fmt.Sprintf("%d%c", step, "smh"[f.index])
	default:
		period = fmt.Sprintf("%dh", 24*step)
	}
	return fmt.Errorf(`%s; for a fixed period write "@every %s"`, cause, period)
}

func (f *field) jenkinsHash(item string) error {
	example := fmt.Sprintf("a number from %d to %d", f.min, f.max)
	if _, step, ok := strings.Cut(item, "/"); ok {
		if n, _ := number(step); n > 0 && n <= f.size() {
			example = "*/" + step
		}
	}
	return fmt.Errorf("Jenkins's H is not supported; write %s instead, and set Jitter to spread the load", example)
}

func unknownMacro(name string) error {
	if strings.EqualFold(name, "@reboot") {
		return errors.New("@reboot is not a time: call the job when the program starts, or use Once(time.Now())")
	}
	return fmt.Errorf("unknown macro %q: write @yearly, @annually, @monthly, @weekly, @daily, @midnight or @hourly; "+
		"@every, @rate or @delay with a duration; or @at with an RFC 3339 time", name)
}

// checkCharacters refuses what is not ASCII, and points out look-alikes from input methods and
// word processors.
func checkCharacters(text string) error {
	i := strings.IndexFunc(text, func(r rune) bool { return r >= utf8.RuneSelf })
	if i < 0 {
		return nil
	}
	r, _ := utf8.DecodeRuneInString(text[i:])
	what := fmt.Sprintf("%q (%U) is not ASCII", r, r)
	if r == '，' {
		what = fmt.Sprintf("%q (%U) is a full-width comma", r, r)
	}
	typed := strings.Fields(text)
	if at := slices.IndexFunc(typed, func(word string) bool { return strings.ContainsRune(word, r) }); at >= 0 && (len(typed) == 5 || len(typed) == 6) {
		what = fmt.Sprintf("%s %q: %s", fields[at+len(fields)-len(typed)].name, typed[at], what)
	}
	words := strings.Fields(strings.Map(toASCII, text))
	if valid(words) {
		return fmt.Errorf("%s; write %q", what, strings.Join(words, " "))
	}
	return errors.New(what)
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
	case r == '−' || unicode.Is(unicode.Pd, r):
		return '-'
	case unicode.Is(unicode.Cf, r):
		return -1
	case unicode.IsSpace(r):
		return ' '
	}
	return r
}

func valid(words []string) bool {
	_, err := parseFields(words)
	return err == nil
}

var (
	awsCron   = regexp.MustCompile(`(?i)^cron ?\((.*)\)$`)
	awsRate   = regexp.MustCompile(`(?i)^rate ?\((\d{1,5}) (minute|hour|day)s?\)$`)
	yearField = regexp.MustCompile(`^(\*|\d{4}[-,/\d]*)$`)
	// command matches a word that can begin a shell command, and rules out most mistyped fields.
	command = regexp.MustCompile(`^[A-Za-z_./~$\[(][^#,*]*$`)
	// looseJoint matches the spaces in "MON, WED" and "1 - 5".
	looseJoint = regexp.MustCompile(` ?([-,/]) ?`)
)

// explain adds to err, the reason why words do not parse, when they look like another system's
// schedule.
func explain(words []string, err error) error {
	text := strings.Join(words, " ")
	if m := awsCron.FindStringSubmatch(text); m != nil {
		return fmt.Errorf("cron(...) is AWS's form, which ends with a year and counts Sunday as 1: %s", fromAWS(strings.Fields(m[1])))
	}
	if m := awsRate.FindStringSubmatch(text); m != nil {
		n, _ := number(m[1])
		unit := strings.ToLower(m[2][:1])
		if unit == "d" {
			n, unit = 24*n, "h"
		}
		return fmt.Errorf(`rate(...) is AWS's form: write "@every %d%s"`, n, unit)
	}
	if bare := strings.Trim(text, "\"'`"); bare != text && valid(strings.Fields(bare)) {
		return fmt.Errorf("the quotes are part of the text: write %s without them", bare)
	}
	if bare, _, ok := strings.Cut(text, " #"); ok && valid(strings.Fields(bare)) {
		return fmt.Errorf("an expression has no comment: write %q", bare)
	}
	if len(words) == 6 && yearField.MatchString(words[5]) && valid(words[:5]) && looksLikeAWS(words) {
		return fmt.Errorf("%w; six fields begin with seconds here, so if this is AWS's order, with a year last, %s", err, fromAWS(words))
	}
	for _, n := range []int{6, 5} {
		if len(words) <= n || !command.MatchString(words[n]) || !valid(words[:n]) {
			continue
		}
		schedule, rest := strings.Join(words[:n], " "), strings.Join(words[n:], " ")
		if len(words) == 6 { // as likely a mistyped day of the week
			return fmt.Errorf("%w; if %q is a crontab line's command, leave it out: write %q", err, rest, schedule)
		}
		return fmt.Errorf("%q looks like a crontab line's command, whose work belongs in the job: write %q", rest, schedule)
	}
	if tight := looseJoint.ReplaceAllString(text, "$1"); valid(strings.Fields(tight)) {
		return fmt.Errorf("%w; a space always ends a field, so perhaps write %q", err, tight)
	}
	return err
}

// looksLikeAWS tells AWS's six fields from a slip in ours, such as "0 0 24 * * *".
func looksLikeAWS(words []string) bool {
	return words[2] == "?" || words[4] == "?" || words[5] != "*" || strings.ContainsFunc(words[3]+words[4], unicode.IsLetter)
}

// fromAWS says how to write AWS's six fields in this dialect.
func fromAWS(words []string) string {
	if len(words) == 5 || len(words) == 6 {
		named, ok := quartzWeekdays(words[4])
		if ours := append(slices.Clone(words[:4]), named); ok && valid(ours) {
			advice := fmt.Sprintf("write %q", strings.Join(ours, " "))
			if len(words) == 6 && words[5] != "*" {
				advice += ", which runs every year"
			}
			return advice
		}
	}
	return "write the first five fields alone, with days of the week by name"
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
