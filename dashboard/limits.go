package dashboard

import (
	"cmp"
	"errors"
	"regexp"
	"strconv"
	"strings"

	"github.com/belfry-go/belfry/internal/operate"
	"github.com/belfry-go/belfry/internal/timetext"
	"github.com/belfry-go/belfry/workload"
)

var limitParams = []string{"concurrency", "rate", "burst", "partitionConcurrency", "partitionRate", "partitionBurst", "ordered"}

// limitWords describes each limit that is set.
func limitWords(l operate.Limits) (words []string) {
	add := func(set bool, text string) {
		if set {
			words = append(words, text)
		}
	}
	add(l.Concurrency > 0, number(l.Concurrency)+" at once")
	add(l.Rate != "", "starts at "+l.Rate)
	add(l.Ordered, "each partition in order")
	add(l.PartitionConcurrency > 0, number(l.PartitionConcurrency)+" at once in each partition")
	add(l.PartitionRate != "", "starts at "+l.PartitionRate+" in each partition")
	return words
}

// readLimits reads a whole set of limits. One that is left out is lifted.
func readLimits(r *request) (l workload.Limits, err error) {
	var errs [5]error
	l.Concurrency, errs[0] = readCount(r, "concurrency")
	l.Rate, errs[1] = readRate(r, "rate", "burst")
	l.PartitionConcurrency, errs[2] = readCount(r, "partitionConcurrency")
	l.PartitionRate, errs[3] = readRate(r, "partitionRate", "partitionBurst")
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

func readCount(r *request, name string) (int, error) {
	text := r.typed(name)
	n, ok := parseCount(text)
	if !ok && text != "" {
		return 0, badParam(name, text, "a whole number, or empty for no limit")
	}
	return n, nil
}

// readRate reads text such as "100/1m", "100/min" or "5 per second".
func readRate(r *request, name, burstName string) (workload.Rate, error) {
	burst, err := readCount(r, burstName)
	text := r.typed(name)
	if err != nil || text == "" && burst == 0 {
		return workload.Rate{}, err
	}
	starts, per, err := timetext.ParseRate(cmp.Or(text, "none"))
	if err != nil {
		return workload.Rate{}, badRequest("%s is %.64q: %v", name, text, err)
	}
	if starts == 0 && burst > 0 {
		return workload.Rate{}, badRequest("%s needs a %s", burstName, name)
	}
	return workload.Rate{Starts: starts, Per: per, Burst: burst}, nil
}
