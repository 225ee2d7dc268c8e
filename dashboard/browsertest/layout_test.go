package browsertest

import (
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/belfry-go/belfry/dashboard"
)

var screenshots = flag.String("screenshots", "", "write a picture of each page, light and dark, wide and narrow, to this folder")

// faults lists what would keep someone from reading or using the page.
const faults = `[
	document.documentElement.scrollWidth > innerWidth && "the page scrolls sideways",
	document.querySelectorAll("h1").length !== 1 && "there is not one main heading",
	...[...document.querySelectorAll("a, button, select, progress, input:not([type=hidden])")]
		.filter((e) => !e.ariaLabel && !e.labels?.length && !e.textContent.trim()).map((e) => "no name: " + e.outerHTML),
	...[...document.querySelectorAll(".list td")]
		.filter((e) => e.scrollWidth > e.clientWidth + 1).map((e) => "overflows its cell: " + e.innerText),
	...[...document.querySelectorAll(".what, dd, h1:not(.unseen)")]
		.filter((e) => /\u0301{9}/.test(e.innerText) && getComputedStyle(e).overflowY === "visible").map(() => "accents can paint over other rows"),
	...[...document.querySelectorAll("button, .button, select, input:not([type=checkbox]), header nav a, .tabs a")]
		.filter((e) => innerWidth < 600 && e.checkVisibility() && e.offsetHeight < 44).map((e) => "too small for a finger: " + e.outerHTML),
	document.querySelector("[aria-label=State]") && document.querySelector(".tasks")?.getBoundingClientRect().top > 560 && "the list starts off the screen",
].filter(Boolean).join("\n")`

func TestLayout(t *testing.T) {
	b := newTab(t)
	pages := scenes(t)
	assets := dashboard.New(dashboard.Options{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if page, ok := pages[r.URL.Path[1:]]; ok {
			_, _ = w.Write(page) // the tab would show it
		} else {
			assets.ServeHTTP(w, r)
		}
	}))
	defer server.Close()

	b.open(server.URL + "/clock-change")
	b.see(".legend", "At 03:00 CEST the clock goes to 02:00 CET")
	b.see("tr[data-key=nightly]", "in 10h 50m")
	// The mark for 06:00 stands under that label, although the day has an hour more than the clock says.
	b.await(`Math.abs(document.querySelector("tr[data-key=nightly] path:not(.grid)").getBoundingClientRect().left -
		(({left, right}) => (left + right) / 2)([...document.querySelectorAll("text")].find((e) => e.textContent === "06:00").getBoundingClientRect())) < 3`, "true")

	for name := range pages {
		b.open(server.URL + "/" + name)
		for _, width := range []int64{360, 800, 1080, 1280} {
			run(b, chromedp.EmulateViewport(width, 640))
			if found := eval[string](b, faults); found != "" {
				t.Errorf("%s, %d pixels wide:\n%s", name, width, found)
			}
			if *screenshots != "" && (width == 360 || width == 1280) {
				b.photograph(fmt.Sprint(name, "-", width))
			}
		}
	}
}

func (b *tab) photograph(name string) {
	for _, scheme := range []string{"dark", "light"} {
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
		})
		must(b.t, err)
		must(b.t, os.WriteFile(filepath.Join(*screenshots, name+"-"+scheme+".png"), run(b, chromedp.FullScreenshot(100)), 0o644))
	}
}
