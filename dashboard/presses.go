package dashboard

import (
	"errors"
	"maps"
	"net/http"
	"net/url"
	"sync"
	"time"
)

// recentPresses makes one action of a form that is sent twice, as it is by a double click in a browser
// without scripts. Each copy of a page has a token of its own, so a press on a later copy counts.
type recentPresses struct {
	mu     sync.Mutex
	byForm map[string]*press
}

type press struct {
	outcome func() (result, error) // acts at the first call; later ones wait for that
	endedAt time.Time              // zero until then
}

// once calls act, unless the same form with the same token has just been sent. Then it returns the
// outcome of that.
func (p *recentPresses) once(token, form string, act func() (result, error)) (result, error) {
	if token == "" {
		return act()
	}
	const remembered = 5 * time.Second
	p.mu.Lock()
	maps.DeleteFunc(p.byForm, func(_ string, old *press) bool { return !old.endedAt.IsZero() && time.Since(old.endedAt) > remembered })
	first := p.byForm[form]
	if first == nil {
		first = &press{outcome: sync.OnceValues(act)}
		if p.byForm == nil {
			p.byForm = map[string]*press{}
		}
		p.byForm[form] = first
	}
	p.mu.Unlock()

	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if first.endedAt.IsZero() {
			first.endedAt = time.Now()
		}
	}()
	return first.outcome()
}

// noticeCookie carries what a plain form's action did to the page that follows it.
const noticeCookie = "belfry-notice"

func setNotice(w http.ResponseWriter, message string) {
	value := url.QueryEscape(clip(message, 500))
	http.SetCookie(w, &http.Cookie{Name: noticeCookie, Value: value, MaxAge: 10, HttpOnly: true, SameSite: http.SameSiteStrictMode})
}

func readNotice(r *request) string {
	cookie, err := r.Cookie(noticeCookie)
	if err != nil {
		return ""
	}
	message, _ := url.QueryUnescape(cookie.Value)
	return message
}

func clearNotice(w http.ResponseWriter, r *request) {
	if _, err := r.Cookie(noticeCookie); !errors.Is(err, http.ErrNoCookie) && !r.wantsJSON {
		http.SetCookie(w, &http.Cookie{Name: noticeCookie, MaxAge: -1})
	}
}
