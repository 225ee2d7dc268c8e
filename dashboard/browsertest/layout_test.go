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
		.filter((e) => !e.ariaLabel && !e.textContent.trim()).map((e) => "no name: " + e.outerHTML),
	...[...document.querySelectorAll(".list td")]
		.filter((e) => e.scrollWidth > e.clientWidth + 1).map((e) => "overflows its cell: " + e.innerText),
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

	for name := range pages {
		b.open(server.URL + "/" + name)
		for _, width := range []int64{360, 800, 1080, 1280} {
			run(b, chromedp.EmulateViewport(width, 640))
			if found := eval[string](b, faults); found != "" {
				t.Errorf("%s, %d pixels wide:\n%s", name, width, found)
			}
			if *screenshots != "" {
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
