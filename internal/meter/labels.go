package meter

import (
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// An instrument takes either subjects alone or subjects with a detail, so these limits keep each
// within the SDK's 2,000 series. What is past them is counted under the value Other.
const (
	maxSubjects = 1000
	maxDetailed = 1900
)

// Other stands in for the values of a subject that is past the limit.
const Other = "other"

// Label is one attribute of a series.
type Label struct{ Key, Value string }

// Subject says what a series is about: a schedule, or a kind and a queue. Its values may come from
// data. Labels with no key are left out.
type Subject [2]Label

func (s Subject) other() Subject {
	for i := range s {
		if s[i].Key != "" {
			s[i].Value = Other
		}
	}
	return s
}

// Labels is a set of attributes as ready-made options, so that recording allocates nothing.
type Labels struct {
	Add     []metric.AddOption
	Record  []metric.RecordOption
	observe []metric.ObserveOption

	table   *labelTable
	subject Subject
}

// Labels returns the attributes of a subject. The result may be kept.
func (m *Meter) Labels(subject Subject) *Labels { return m.shared.labels.get(subject, Label{}) }

// With returns the subject's attributes and one detail, such as an outcome, that has few values.
func (l *Labels) With(key, value string) *Labels { return l.table.get(l.subject, Label{key, value}) }

type labelTable struct {
	mu                 sync.RWMutex
	sets               map[labelKey]*Labels
	subjects, detailed int
}

type labelKey struct {
	subject Subject
	detail  Label
}

func (t *labelTable) get(subject Subject, detail Label) *Labels {
	t.mu.RLock()
	labels, _ := t.findLocked(labelKey{subject, detail})
	t.mu.RUnlock()
	if labels != nil {
		return labels
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	labels, key := t.findLocked(labelKey{subject, detail})
	if labels == nil {
		labels = t.addLocked(key)
	}
	return labels
}

// findLocked returns the key under which a set is counted, and the set if it has been made.
func (t *labelTable) findLocked(key labelKey) (*Labels, labelKey) {
	if labels := t.sets[key]; labels != nil {
		return labels, key
	}
	full := t.subjects >= maxSubjects
	if key.detail.Key != "" {
		full = t.detailed >= maxDetailed
	}
	if full {
		key.subject = key.subject.other()
	}
	return t.sets[key], key
}

func (t *labelTable) addLocked(key labelKey) *Labels {
	var attrs []attribute.KeyValue
	for _, label := range [...]Label{key.subject[0], key.subject[1], key.detail} {
		if label.Key != "" {
			attrs = append(attrs, attribute.String(label.Key, label.Value))
		}
	}
	option := metric.WithAttributes(attrs...)
	labels := &Labels{
		Add: []metric.AddOption{option}, Record: []metric.RecordOption{option}, observe: []metric.ObserveOption{option},
		table: t, subject: key.subject,
	}
	if t.sets == nil {
		t.sets = map[labelKey]*Labels{}
	}
	t.sets[key] = labels
	if key.detail.Key == "" {
		t.subjects++
	} else {
		t.detailed++
	}
	return labels
}
