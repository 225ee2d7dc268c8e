package cronexpr

import (
	"strings"
	"time"
	"unicode"

	"github.com/belfry-go/belfry/internal/triggertext"
	"github.com/belfry-go/belfry/internal/wallclock"
)

// zonePrefix returns what stands before an expression to put it in z.
func zonePrefix(z *wallclock.Zone) string {
	if z.Name == "UTC" {
		return ""
	}
	return "CRON_TZ=" + z.Name + " "
}

// CutZone splits a CRON_TZ= or TZ= prefix off text, and trims the rest. Without a prefix, loc is nil.
func CutZone(text string) (loc *time.Location, rest string, err error) {
	text = strings.TrimSpace(text)
	name, ok := cutZoneKey(text)
	if !ok {
		return nil, text, nil
	}
	if i := strings.IndexFunc(name, unicode.IsSpace); i >= 0 {
		name, rest = name[:i], strings.TrimSpace(name[i:])
	}
	loc, err = wallclock.Load(triggertext.Unquote(name))
	return loc, triggertext.Unquote(rest), err
}

// cutZoneKey returns what follows a leading CRON_TZ= or TZ=, and reports whether there is one.
func cutZoneKey(text string) (string, bool) {
	key, rest, found := strings.Cut(text, "=")
	key = strings.TrimSpace(key)
	if found && (strings.EqualFold(key, "CRON_TZ") || strings.EqualFold(key, "TZ")) {
		return strings.TrimSpace(rest), true
	}
	return text, false
}
