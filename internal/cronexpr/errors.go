package cronexpr

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

func (f *field) outOfRange(text string, n int) error {
	advice := ""
	switch {
	case f.index == hour && n == 24:
		advice = "; write 0 for midnight, which begins the next day, or 23 for the day's last hour"
	case f.index <= minute && n == 60:
		advice = fmt.Sprintf("; write 0 for the start of each %s, or 59 for its last %s", fields[f.index+1].name, f.name)
	case f.index == dayOfMonth && n == 32:
		advice = "; write L for the month's last day"
	case f.index == month && n == 0:
		advice = "; write 1 or JAN for January"
	case f.index == dayOfMonth && n == 0:
		advice = "; write * for every day"
	}
	return fmt.Errorf("%s is out of range (%d to %d)%s", text, f.min, f.maxWritten(), advice)
}

func (f *field) notAValue(text string) error {
	switch {
	case text == "?" && f.index != dayOfMonth && f.index != dayOfWeek:
		return errors.New("? stands only in the two day fields; write * instead")
	case f.names != nil:
		return fmt.Errorf("%q is neither a number from %d to %d nor a name such as %s or %s",
			text, f.min, f.maxWritten(), strings.ToUpper(f.names[1][:3]), f.names[1])
	}
	return fmt.Errorf("%q is not a number from %d to %d", text, f.min, f.max)
}

// stepError reports a step that is larger than its field. What to write instead depends on the other
// fields, so the adviser adds that.
type stepError struct {
	field *field
	start string // what stands before the slash
	step  int
}

func (e *stepError) Error() string {
	return fmt.Sprintf("the step is larger than the field, which starts again after %d values", e.field.size())
}

// jenkinsItem matches H, H/15, H(0-29) and H(0-29)/10.
var jenkinsItem = regexp.MustCompile(`^H(?:\((\d+)-(\d+)\))?(/\d+)?$`)

func (f *field) jenkinsHash(item string) error {
	example := fmt.Sprintf("a number from %d to %d", f.min, f.max)
	if m := jenkinsItem.FindStringSubmatch(item); m != nil {
		lo, hi, step := m[1], m[2], m[3]
		switch {
		case lo != "" && step != "":
			example = lo + "-" + hi + step
		case lo != "":
			example = "a number from " + lo + " to " + hi
		case step != "":
			example = "*" + step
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

// errForeignCharacter stands for a character outside the dialect, until the adviser has named it.
var errForeignCharacter = errors.New("a character is not ASCII")
