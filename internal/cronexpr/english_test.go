package cronexpr

import "testing"

func TestEnglish(t *testing.T) {
	for text, want := range map[string]string{
		"TZ=Europe/Paris 0 2 * * 1-5": "at 02:00 every weekday, Europe/Paris",
		"TZ=Local @daily":             "at 00:00 every day, local time",
		"TZ=+05:45 @hourly":           "every hour, UTC+05:45",

		"* * * * * *":          "every second, UTC",
		"*/15 * * * *":         "every 15 minutes, UTC",
		"*/25 * * * *":         "at minutes 0, 25 and 50 of every hour, UTC",
		"12 * * * *":           "at minute 12 of every hour, UTC",
		"* 3 * * *":            "every minute from 03:00 to 03:59, UTC",
		"0 */4 * * *":          "every 4 hours, UTC",
		"0 */5 * * *":          "every 5 hours from 00:00 to 20:00, UTC",
		"20 */4 * * *":         "every 4 hours from 00:20 to 20:20, UTC",
		"0 8-18 * * *":         "every hour from 08:00 to 18:00, UTC",
		"15 6,18 * * *":        "at 06:15 and 18:15 every day, UTC",
		"9 15 6 * * *":         "at 06:15:09 every day, UTC",
		"*/10 9-16 * * 1-5":    "every 10 minutes from 09:00 to 16:50 on weekdays, UTC",
		"*/10 22-1 * * FRI":    "every 10 minutes from 00:00 to 01:50 and from 22:00 to 23:50 on Fridays, UTC",
		"*/10 */6 * * *":       "every 10 minutes during hours 0, 6, 12 and 18, UTC",
		"5-9,40 7-9 * * *":     "at minutes 5 to 9 and 40 of hours 7 to 9, UTC",
		"30 * * * * *":         "at second 30 of every minute, UTC",
		"30 */20 * * * *":      "at second 30 of minutes 0, 20 and 40 of every hour, UTC",
		"* 0 4 * * *":          "every second during minute 0 of hour 4, UTC",
		"*/20 * * * DEC-FEB *": "every 20 seconds in January, February and December, UTC",

		"0 7 * * FRI-MON":    "at 07:00 every Friday to Monday, UTC",
		"0 * * * 0,6":        "every hour on Saturdays and Sundays, UTC",
		"0 7 2,11,23 * *":    "at 07:00 on the 2nd, 11th and 23rd of every month, UTC",
		"0 7 * 6-8 *":        "at 07:00 every day in June to August, UTC",
		"0 7 1,L,L-1 * *":    "at 07:00 on the 1st, the last day and the 2nd-to-last day of every month, UTC",
		"0 7 12W,LW MAY *":   "at 07:00 on the weekday nearest the 12th and the last weekday of May, UTC",
		"0 7 * * TUE#2,THUL": "at 07:00 on the second Tuesday and the last Thursday of every month, UTC",
		"0 7 13 * FRI":       "at 07:00 on the 13th of every month and also every Friday, UTC",
		"0 7 13 OCT FRI":     "at 07:00 on the 13th of October and also every Friday in October, UTC",
		"0 7 1-31 * FRI":     "at 07:00 every day, UTC",
		"0 7 31 SEP *":       "never (at 07:00 on the 31st of September), UTC",
	} {
		if got := mustParse(t, text, nil).English(); got != want {
			t.Errorf("%s:\n got %s\nwant %s", text, got, want)
		}
	}
}
