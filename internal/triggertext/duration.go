package triggertext

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"
)

// units gives each way to write a unit, as a multiple of one that time.ParseDuration knows.
var units = []struct {
	names    string
	standard string
	multiple time.Duration
}{
	{"ns nanosecond nanoseconds", "ns", 1},
	{"us µs μs microsecond microseconds", "us", 1},
	{"ms msec msecs millis millisecond milliseconds", "ms", 1},
	{"s sec secs second seconds", "s", 1},
	{"m min mins minute minutes", "m", 1},
	{"h hr hrs hour hours", "h", 1},
	{"d day days", "h", 24},
	{"w wk wks week weeks", "h", 7 * 24},
	{"fortnight fortnights", "h", 14 * 24},
}

var (
	// term matches the first amount and unit of "1h30m" or of "1 hour and 30 minutes".
	term = regexp.MustCompile(`^(\d+\.?\d*|\.\d+) ?(\pL+)(?:,? and |, | )?`)
	// isoDuration has the years and months of ISO 8601, then its weeks and days, then its time.
	isoDuration = regexp.MustCompile(`^p((?:[\d.]+[ym])*)((?:[\d.]+[wd])*)(?:t((?:[\d.]+[hms])+))?$`)

	amountWords   = strings.Fields("zero one two three four five six seven eight nine ten eleven twelve")
	calendarUnits = strings.Fields("mo mon mos month months quarter quarters y yr yrs year years")

	errNotDuration = errors.New("write a duration such as 90s, 1h30m, 2 days or PT5M")
	errNoLength    = errors.New("months and years differ in length; write a cron expression such as @monthly, or a recurrence with RRULE:FREQ=MONTHLY or YEARLY")
	errTooLong     = errors.New("it is longer than the limit of 292 years")
)

// ParseDuration reads a duration as Go writes it, in days or weeks of 24 hours a day, in words, or in
// ISO 8601.
func ParseDuration(text string) (time.Duration, error) {
	text = strings.ToLower(text)
	if length, err := time.ParseDuration(text); err == nil {
		return length, nil
	}
	text = strings.Join(strings.Fields(text), " ")
	if m := isoDuration.FindStringSubmatch(text); m != nil {
		if m[1] != "" {
			return 0, errNoLength
		}
		text = m[2] + m[3]
	}
	return addTerms(withAmount(text))
}

// withAmount puts a number at the start of "hour", "an hour" or "two hours".
func withAmount(text string) string {
	first, rest, _ := strings.Cut(text, " ")
	if n := slices.Index(amountWords, first); n >= 0 {
		return fmt.Sprint(n, " ", rest)
	}
	if first == "a" || first == "an" {
		return "1 " + rest
	}
	if slices.Contains([]string{"second", "minute", "hour", "day", "week", "fortnight", "month", "year"}, text) {
		return "1 " + text
	}
	return text
}

func addTerms(text string) (time.Duration, error) {
	var total time.Duration
	for {
		m := term.FindStringSubmatch(text)
		if m == nil {
			return 0, errNotDuration
		}
		length, err := termLength(m[1], m[2])
		if err != nil {
			return 0, err
		}
		if length > math.MaxInt64-total {
			return 0, errTooLong
		}
		total += length
		text = text[len(m[0]):]
		if text == "" {
			return total, nil
		}
	}
}

func termLength(amount, unitName string) (time.Duration, error) {
	for _, unit := range units {
		if !slices.Contains(strings.Fields(unit.names), unitName) {
			continue
		}
		length, err := time.ParseDuration(amount + unit.standard)
		if err != nil || length > math.MaxInt64/unit.multiple {
			return 0, errTooLong
		}
		return length * unit.multiple, nil
	}
	if slices.Contains(calendarUnits, unitName) {
		return 0, errNoLength
	}
	return 0, fmt.Errorf("%q is not a unit; %w", unitName, errNotDuration)
}
