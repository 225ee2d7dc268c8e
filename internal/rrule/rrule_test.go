package rrule

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"
)

func mustParse(t testing.TB, text string) *Recurrence {
	t.Helper()
	r, err := Parse(text, time.UTC)
	if err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	return r
}

const (
	utc   = "DTSTART:20310106T090000Z RRULE:" // a Monday
	paris = "DTSTART;TZID=Europe/Paris:"
)

func TestOccurrences(t *testing.T) {
	for _, c := range []struct{ name, text, want string }{
		{"a start that does not match is no occurrence", utc + "FREQ=WEEKLY;BYDAY=WE;COUNT=2", "01-08 09:00Z, 01-15 09:00Z"},
		{"COUNT comes before exclusions", utc + "FREQ=DAILY;COUNT=3 EXDATE:20310107T090000Z", "01-06 09:00Z, 01-08 09:00Z"},
		{"added dates are beyond COUNT", utc + "FREQ=DAILY;COUNT=1 RDATE:20310101T100000Z,20310106T090000Z", "01-01 10:00Z, 01-06 09:00Z"},
		{"an added day has the start's time", utc + "FREQ=DAILY;COUNT=1 RDATE;VALUE=DATE:20310201", "01-06 09:00Z, 02-01 09:00Z"},
		{"an added period begins", utc + "FREQ=DAILY;COUNT=1 RDATE;VALUE=PERIOD:20310201T050000Z/PT1H", "01-06 09:00Z, 02-01 05:00Z"},
		{"an excluded day is whole", utc + "FREQ=HOURLY;INTERVAL=12;COUNT=5 EXDATE:20310106,20310107", "01-08 09:00Z"},
		{"a date in another zone", utc + "FREQ=DAILY;COUNT=2 EXDATE;TZID=Asia/Tokyo:20310106T180000", "01-07 09:00Z"},
		{"a date with no zone has the start's", paris + "20310106T090000 RRULE:FREQ=DAILY;UNTIL=20310107T090000 EXDATE:20310106T090000", "01-07 09:00+01"},
		{"UNTIL takes in its whole date", paris + "20310106T233000 RRULE:FREQ=DAILY;UNTIL=20310107", "01-06 23:30+01, 01-07 23:30+01"},
		{"short months are passed over", "DTSTART:20310131 RRULE:FREQ=MONTHLY;COUNT=3", "01-31 00:00Z, 03-31 00:00Z, 05-31 00:00Z"},
		{"the last weekday", utc + "FREQ=MONTHLY;INTERVAL=4;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=-1;COUNT=2", "01-31 09:00Z, 05-30 09:00Z"},
		{"a daily rule in a gap", paris + "20310329T023000 RRULE:FREQ=DAILY;COUNT=3", "03-29 02:30+01, 03-30 03:00+02, 03-31 02:30+02"},
		{"a daily rule in a fold", paris + "20311026T023000 RRULE:FREQ=DAILY;COUNT=2", "10-26 02:30+02, 10-27 02:30+01"},
		{"an hourly rule in a gap", paris + "20310330T013000 RRULE:FREQ=HOURLY;COUNT=2", "03-30 01:30+01, 03-30 03:30+02"},
		{"an hourly rule in a fold", paris + "20311026T023000 RRULE:FREQ=HOURLY;COUNT=3", "10-26 02:30+02, 10-26 02:30+01, 10-26 03:30+01"},
		{"a skipped time can be excluded", paris + "20310330T023000 RRULE:FREQ=DAILY;COUNT=2 EXDATE:20310330T023000", "03-31 02:30+02"},
		{"but excludes no other", paris + "20310330T010000 RRULE:FREQ=HOURLY;COUNT=2 EXDATE:20310330T020000", "03-30 01:00+01, 03-30 03:00+02"},
		{"the calendar ends", "DTSTART:99991230T090000Z RRULE:FREQ=DAILY", "12-30 09:00Z, 12-31 09:00Z"},
		{"it ends under COUNT too", "DTSTART;TZID=Asia/Tokyo:99991231T090000 RRULE:FREQ=DAILY;COUNT=9", "12-31 09:00+09"},
		{"the longest interval", utc + "FREQ=DAILY;INTERVAL=999999999", "01-06 09:00Z"},
		{"no such day", utc + "FREQ=YEARLY;BYMONTH=2;BYMONTHDAY=30", ""},
		{"no such position", utc + "FREQ=WEEKLY;BYDAY=MO,TU;BYSETPOS=3", ""},
		{"no such position in a second", utc + "FREQ=SECONDLY;BYDAY=MO;BYSETPOS=2", ""},
		{"the interval misses the day", paris + "20310106T090000 RRULE:FREQ=DAILY;INTERVAL=7;BYDAY=TU", ""},
		{"the interval misses the month", utc + "FREQ=MONTHLY;INTERVAL=2;BYMONTH=2", ""},
		{"the interval misses the second", utc + "FREQ=SECONDLY;INTERVAL=2;BYSECOND=1", ""},
		{"the interval misses the time on that day", utc + "FREQ=SECONDLY;INTERVAL=7;BYHOUR=9;BYMINUTE=0;BYSECOND=0;BYDAY=TU", ""},
		{"always in the gap", paris + "20310106T090000 RRULE:FREQ=MINUTELY;BYMONTH=3;BYMONTHDAY=25,26,27,28,29,30,31;BYDAY=SU;BYHOUR=2", ""},
		{"an end before the start", utc + "FREQ=DAILY;UNTIL=20300101T000000Z", ""},
	} {
		r := mustParse(t, c.text)
		var got []string
		for at := r.Next(time.Time{}); !at.IsZero() && len(got) < 9; at = r.Next(at) {
			got = append(got, at.Format("01-02 15:04Z07"))
		}
		if strings.Join(got, ", ") != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestString(t *testing.T) {
	const want = paris + "20310106T090000 RRULE:FREQ=WEEKLY;BYDAY=MO,FR;BYHOUR=9,17 EXDATE:20310110T080000Z"
	for _, text := range []string{
		want,
		"exdate:20310110t080000z\r\nrrule:byhour=17,09,9;interval=1;wkst=mo;byday=fr,mo;freq=weekly;\r\ndtstart;tzid=europe/paris:20310106t090000\r\n",
		"\n\t\tDTSTART;VALUE=DATE-TIME;TZID=\"Europe/Paris\":20310106T090000\n\t\tRRULE: FREQ=WEEKLY; BYDAY=Mon, Friday; BYHOUR = 9,17;\n\t\tEXDATE:20310110T080000Z\n\t",
		paris + "2031-01-06T09:00:00\r\nRRULE:FREQ=WEE\r\n KLY;BYDAY=MO,FR;BYHOUR=9,1\r\n\t7\r\nEXDATE:20310110T080000Z",
		paris + `20310106T090000\nFREQ=WEEKLY;BYDAY=MO,FR;BYHOUR=9,17\nEXDATE:20310110T080000Z`,
	} {
		if got := mustParse(t, text).String(); got != want || !Recognize(text) {
			t.Errorf("%q: got %q", text, got)
		}
	}
	const offset = `DTSTART;TZID="-05:00":20310106T090000 RRULE:FREQ=DAILY`
	if got := mustParse(t, "DTSTART;TZID=Etc/GMT+5:20310106T090000 RRULE:FREQ=DAILY").String(); got != offset {
		t.Errorf("got %q", got)
	}
}

func TestErrorsNameThePartAndTheCause(t *testing.T) {
	for _, row := range [][]string{
		{"RRULE:FREQ=DAILY", "DTSTART is missing"},
		{"DTSTART:20310106T090000Z", "RRULE is missing"},
		{utc + "FREQ=DAILY RRULE:FREQ=WEEKLY", "RRULE", "more than once"},
		{utc + "FREQ=DAILY DTSTART:20310106", "DTSTART", "more than once"},
		{utc + "COUNT=3", "FREQ is missing"},
		{utc + "FREQ=FORTNIGHTLY", "FREQ=FORTNIGHTLY", "WEEKLY"},
		{utc + "FREQ=DAILY;INTERVAL=0", "INTERVAL=0", "from 1"},
		{utc + "FREQ=DAILY;COUNT=100001", "COUNT", "100000", "UNTIL"},
		{utc + "FREQ=DAILY;COUNT=2;UNTIL=20320101", "COUNT and UNTIL"},
		{utc + "FREQ=DAILY;UNTIL=soon", "UNTIL", "not a date"},
		{utc + "FREQ=DAILY;BYHOUR=24", "BYHOUR", "0 to 23"},
		{utc + "FREQ=DAILY;BYHOUR=1 2", `"2"`, "a line has"},
		{utc + "FREQ=DAILY;BYHOUR=1;BYHOUR=2", "BYHOUR=2", "twice"},
		{utc + "FREQ=DAILY;BYHOUR=", "BYHOUR", "not a number"},
		{utc + "FREQ=MONTHLY;BYMONTHDAY=0", "BYMONTHDAY", "1 to 31", "-1 to -31"},
		{utc + "FREQ=MONTHLY;BYDAY=0MO", "BYDAY", "1 to 53"},
		{utc + "FREQ=WEEKLY;BYDAY=T", "BYDAY", "not a day of the week"},
		{utc + "FREQ=WEEKLY;BYDAY=2MO", "BYDAY", "MONTHLY"},
		{utc + "FREQ=YEARLY;BYWEEKNO=2;BYDAY=2MO", "BYDAY", "BYWEEKNO"},
		{utc + "FREQ=WEEKLY;BYMONTHDAY=2", "BYMONTHDAY", "WEEKLY"},
		{utc + "FREQ=MONTHLY;BYWEEKNO=2", "BYWEEKNO", "YEARLY"},
		{utc + "FREQ=DAILY;BYYEARDAY=2", "BYYEARDAY", "YEARLY"},
		{utc + "FREQ=MONTHLY;BYSETPOS=2", "BYSETPOS", "another BY part"},
		{utc + "FREQ=YEARLY;BYEASTER=0", "BYEASTER", "unknown part"},
		{utc + "FREQ=DAILY EXRULE:FREQ=WEEKLY", "EXRULE", "EXDATE"},
		{utc + "FREQ=DAILY DTEND:20310107", "DTEND", "only DTSTART"},
		{utc + "FREQ=DAILY EXDATE:20310230", "EXDATE", "no such date"},
		{utc + "FREQ=DAILY RDATE;ZONE=UTC:20310201", "RDATE", "unknown parameter"},
		{paris + "20310106T090000Z RRULE:FREQ=DAILY", "DTSTART", "UTC", "Europe/Paris"},
		{"DTSTART;TZID=PST:20310106T090000 RRULE:FREQ=DAILY", "DTSTART", "America/Los_Angeles"},
		{"DTSTART:00010101T000000Z RRULE:FREQ=DAILY", "DTSTART", "year"},
		{utc + "FREQ=DAILY" + strings.Repeat(" ", 1000), "1 KiB"},
		{utc + "FREQ=DAILY" + manyDateLines(60), "written out in full"},
	} {
		_, err := Parse(row[0], time.UTC)
		for _, want := range row[1:] {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%.90q: error %v lacks %s", row[0], err, want)
			}
		}
	}
}

func manyDateLines(n int) (text string) {
	for i := range n {
		text += fmt.Sprintf(" RDATE:%d0101", 2032+i)
	}
	return text
}

func TestEnglish(t *testing.T) {
	for text, want := range map[string]string{
		paris + "20310109T080000 RRULE:FREQ=WEEKLY;INTERVAL=2;COUNT=10": "at 08:00 every 2 weeks on Thursday, from 9 January 2031, 10 times, Europe/Paris",

		utc + "FREQ=MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=-1":       "at 09:00 every month on Monday to Friday, only the last of those in each month, from 6 January 2031, UTC",
		utc + "FREQ=MONTHLY;BYDAY=FR;BYMONTHDAY=13;UNTIL=20400101":  "at 09:00 every month on Friday if it is the 13th day of the month, from 6 January 2031, through 1 January 2040, UTC",
		utc + "FREQ=YEARLY;BYMONTH=3,11;BYDAY=-2SU,1MO":             "at 09:00 every year on the 2nd-to-last Sunday and the 1st Monday in March and November, from 6 January 2031, UTC",
		utc + "FREQ=YEARLY;BYWEEKNO=-1,2;BYYEARDAY=111":             "never (at 09:00 every year on the 111th day of the year in the 2nd and last week, from 6 January 2031), UTC",
		utc + "FREQ=MINUTELY;INTERVAL=20;BYHOUR=9,10,11":            "every 20 minutes during hours 9 to 11, from 09:00 on 6 January 2031, UTC",
		utc + "FREQ=HOURLY;BYMINUTE=15,45;UNTIL=20310201T120000Z":   "every hour at minutes 15 and 45, from 09:00 on 6 January 2031, until 12:00 on 1 February 2031, UTC",
		utc + "FREQ=DAILY;BYHOUR=1,2,3;BYMINUTE=0,30":               "every day at minutes 0 and 30 of hours 1 to 3, from 6 January 2031, UTC",
		utc + "FREQ=WEEKLY RDATE:20310107 EXDATE:20310113,20310114": "at 09:00 every week on Monday, from 6 January 2031, and also 09:00 on 7 January 2031, except 13 January 2031 to 14 January 2031, UTC",
	} {
		if got := mustParse(t, text).English(); got != want {
			t.Errorf("%s:\n got %s\nwant %s", text, got, want)
		}
	}
}

func TestGaps(t *testing.T) {
	const day = 24 * time.Hour
	for text, want := range map[string][2]time.Duration{ // LeastGap and LeastClockGap
		"FREQ=SECONDLY":                      {time.Second, time.Second},
		"FREQ=SECONDLY;BYSECOND=0":           {time.Minute, time.Minute},
		"FREQ=MINUTELY;INTERVAL=7":           {7 * time.Minute, time.Minute},
		"FREQ=HOURLY;BYMINUTE=5,55":          {10 * time.Minute, 10 * time.Minute},
		"FREQ=DAILY;INTERVAL=3":              {3 * day, day},
		"FREQ=WEEKLY;BYDAY=MO,TH":            {3 * day, day},
		"FREQ=MONTHLY":                       {28 * day, day},
		"FREQ=WEEKLY RDATE:20310113T090005Z": {5 * time.Second, 5 * time.Second},
		"FREQ=WEEKLY RDATE:20310112T085900Z": {day + time.Minute, time.Minute},
	} {
		r := mustParse(t, utc+text)
		if got := [2]time.Duration{r.LeastGap(), r.LeastClockGap()}; got != want {
			t.Errorf("%s: got %v, want %v", text, got, want)
		}
	}
}

var typicalRules = []string{
	"FREQ=WEEKLY;INTERVAL=2;BYDAY=TH",
	"FREQ=MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=-1",
	"FREQ=YEARLY;BYMONTH=2;BYMONTHDAY=29",
	"FREQ=DAILY;COUNT=100000",
	"FREQ=SECONDLY;INTERVAL=7;BYHOUR=9",
}

func TestNextIsSafeToShareAndDoesNotAllocate(t *testing.T) {
	for _, rule := range typicalRules[:3] {
		r := mustParse(t, paris+"20310106T090000 RRULE:"+rule)
		var wg sync.WaitGroup
		for range 3 {
			wg.Go(func() {
				for year := 2031; year < 2131; year++ {
					r.Next(time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC))
				}
			})
		}
		wg.Wait()
		at := time.Date(2100, 6, 1, 0, 0, 0, 0, time.UTC)
		if n := testing.AllocsPerRun(10, func() { r.Next(at) }); n != 0 {
			t.Errorf("%s: %v allocations", rule, n)
		}
	}
}

func BenchmarkNext(b *testing.B) {
	for _, rule := range typicalRules {
		r := mustParse(b, paris+"20270106T090000 RRULE:"+rule)
		for _, year := range []int{2027, 2227, 9027} {
			b.Run(fmt.Sprint(rule, "/", year), func(b *testing.B) {
				start := time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC)
				for i := 0; b.Loop(); i++ {
					r.Next(start.Add(time.Duration(i%1000) * 31 * time.Hour))
				}
			})
		}
	}
}

// These are the texts that take longest to read.
func BenchmarkParse(b *testing.B) {
	for _, rule := range []string{
		typicalRules[0],
		"FREQ=SECONDLY;INTERVAL=7;BYHOUR=9;BYMINUTE=0;BYSECOND=0;BYDAY=TU",
		"FREQ=YEARLY;BYMONTH=2;BYMONTHDAY=30",
		"FREQ=SECONDLY;BYDAY=MO;BYSETPOS=2",
		"FREQ=MINUTELY;BYMONTH=3;BYMONTHDAY=25,26,27,28,29,30,31;BYDAY=SU;BYHOUR=2",
		"FREQ=DAILY;COUNT=100000",
		"FREQ=MONTHLY;COUNT=100000",
		"FREQ=SECONDLY;INTERVAL=86401;BYDAY=MO,WE,FR;BYSECOND=1,3,5;COUNT=100000",
	} {
		b.Run(rule, func(b *testing.B) {
			for b.Loop() {
				mustParse(b, paris+"20310106T090000 RRULE:"+rule)
			}
		})
	}
}
