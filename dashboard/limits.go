package dashboard

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/belfry-go/belfry/workload"
)

// limits is a queue's limits as they are shown, under the names of the parameters that set them.
type limits struct {
	Concurrency          int    `json:"concurrency,omitzero"`
	Rate                 string `json:"rate,omitzero"` // such as "100/1m"
	Burst                int    `json:"burst,omitzero"`
	PartitionConcurrency int    `json:"partitionConcurrency,omitzero"`
	PartitionRate        string `json:"partitionRate,omitzero"`
	PartitionBurst       int    `json:"partitionBurst,omitzero"`
	Ordered              bool   `json:"ordered,omitzero"`
}

var limitParams = []string{"concurrency", "rate", "burst", "partitionConcurrency", "partitionRate", "partitionBurst", "ordered"}

func newLimits(l workload.Limits) limits {
	return limits{
		l.Concurrency, rateText(l.Rate), l.Rate.Burst, l.PartitionConcurrency, rateText(l.PartitionRate), l.PartitionRate.Burst, l.Ordered,
	}
}

// rateText loses nothing, since the form sends it back.
func rateText(r workload.Rate) string {
	if r.Starts == 0 {
		return ""
	}
	per := r.Per.String()
	if r.Per%time.Minute == 0 {
		per = strings.TrimSuffix(per, "0s")
	}
	if r.Per%time.Hour == 0 {
		per = strings.TrimSuffix(per, "0m")
	}
	return fmt.Sprintf("%d/%s", r.Starts, per)
}

// Words describes each limit that is set.
func (l limits) Words() (words []string) {
	add := func(set bool, text string) {
		if set {
			words = append(words, text)
		}
	}
	add(l.Concurrency > 0, number(l.Concurrency)+" at once")
	add(l.Rate != "", strings.Replace(l.Rate, "/", " per ", 1))
	add(l.Ordered, "each partition in order")
	add(l.PartitionConcurrency > 0, number(l.PartitionConcurrency)+" at once in each partition")
	add(l.PartitionRate != "", strings.Replace(l.PartitionRate, "/", " per ", 1)+" in each partition")
	return words
}

// limits reads a whole set of limits. One that is left out is lifted.
func (r *request) limits() (l workload.Limits, err error) {
	var errs [5]error
	l.Concurrency, errs[0] = r.countParam("concurrency")
	l.Rate, errs[1] = r.rateParam("rate", "burst")
	l.PartitionConcurrency, errs[2] = r.countParam("partitionConcurrency")
	l.PartitionRate, errs[3] = r.rateParam("partitionRate", "partitionBurst")
	if text := r.typed("ordered"); text != "" {
		l.Ordered, err = strconv.ParseBool(text)
		if err != nil {
			errs[4] = badParam("ordered", text, "true or false")
		}
	}
	return l, errors.Join(errs[:]...)
}

// groupedNumber matches a number as the pages write it.
var groupedNumber = regexp.MustCompile(`^\d{1,3}(,\d{3})+$`)

func parseCount(text string) (int, bool) {
	if groupedNumber.MatchString(text) {
		text = strings.ReplaceAll(text, ",", "")
	}
	n, err := strconv.Atoi(text)
	return n, err == nil && n >= 0
}

func (r *request) countParam(name string) (int, error) {
	text := r.typed(name)
	n, ok := parseCount(text)
	if !ok && text != "" {
		return 0, badParam(name, text, "a whole number, or empty for no limit")
	}
	return n, nil
}

var unitsOfRates = map[string]string{
	"s": "1s", "sec": "1s", "second": "1s", "m": "1m", "min": "1m", "minute": "1m", "h": "1h", "hour": "1h", "d": "1d", "day": "1d",
}

// rateParam reads text such as "100/1m", "100/min" or "5 per second".
func (r *request) rateParam(name, burstName string) (workload.Rate, error) {
	burst, err := r.countParam(burstName)
	text := r.typed(name)
	if err != nil || text == "" && burst == 0 {
		return workload.Rate{}, err
	}
	startsText, perText, _ := strings.Cut(strings.Replace(strings.ToLower(text), " per ", "/", 1), "/")
	perText = strings.TrimSpace(perText)
	if one, ok := unitsOfRates[perText]; ok {
		perText = one
	}
	starts, startsOK := parseCount(strings.TrimSpace(startsText))
	per, perOK := parseDuration(perText)
	if !startsOK || !perOK {
		return workload.Rate{}, badParam(name, text, fmt.Sprintf(`starts in a period, such as "100/1m", or empty along with %s`, burstName))
	}
	return workload.Rate{Starts: starts, Per: per, Burst: burst}, nil
}
