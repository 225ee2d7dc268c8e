package browsertest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"

	"github.com/belfry-go/belfry/internal/testserver"
)

var closeBrowser = func() {}

func TestMain(m *testing.M) {
	defer func() { closeBrowser() }()
	m.Run()
}

var browser = sync.OnceValues(func() (context.Context, error) {
	var path string
	for _, name := range []string{"google-chrome", "chromium-browser", "chromium"} {
		if found, err := exec.LookPath(name); err == nil {
			path = found
		}
	}
	if path == "" {
		return nil, fmt.Errorf("chromium is %w: apt-get install chromium", testserver.ErrNotInstalled)
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.StartTimeout(patience),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),  // only the tests' own servers
		chromedp.Flag("blink-settings", "primaryHoverType=2,availableHoverTypes=2"), // there is a mouse
		chromedp.Flag("no-sandbox", os.Geteuid() == 0),                              // it will not start as root otherwise
	)
	ctx, closeAllocator := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, _ = chromedp.NewContext(ctx)
	closeBrowser = func() {
		_ = chromedp.Cancel(ctx) // the allocator kills it if this fails
		closeAllocator()
	}
	return ctx, chromedp.Do(ctx)
})

// patience is how long a step may take on a loaded machine.
const patience = 30 * time.Second

// tab is a browser tab that fails the test when a step does, or when a page's script throws or its
// content security policy is broken.
type tab struct {
	t   *testing.T
	ctx context.Context
}

func newTab(t *testing.T) *tab {
	t.Helper()
	t.Parallel() // most of a test is spent waiting for the page's next refresh
	parent, err := browser()
	testserver.Check(t, err)
	ctx, cancel := chromedp.NewContext(parent, chromedp.WithNewWindow(true)) // a tab behind another does not refresh
	must(t, chromedp.Do(ctx, chromedp.EmulateViewport(1280, 800)))
	_, err = chromedp.Call(ctx, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true})
	must(t, err)

	var listener sync.WaitGroup
	messages := chromedp.Console(ctx)
	listener.Go(func() {
		for m, err := range messages {
			if err != nil {
				return
			}
			if m.Type == chromedp.ConsoleException || m.Source == "security" {
				t.Errorf("the console says: %s", m.Text)
			}
		}
	})
	t.Cleanup(func() {
		cancel()
		listener.Wait()
	})
	return &tab{t, ctx}
}

func run[T any](b *tab, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	v, err := chromedp.Run(ctx, action)
	must(b.t, err)
	return v
}

func eval[T any](b *tab, script string) T {
	b.t.Helper()
	return run(b, chromedp.Evaluate[T](script, chromedp.EvalAwaitPromise))
}

func (b *tab) open(url string) {
	b.t.Helper()
	run(b, chromedp.Navigate(url))
}

func (b *tab) press(keys string) {
	b.t.Helper()
	run(b, chromedp.KeyEvent(keys))
}

// slash presses that key as a keyboard does. KeyEvent would type it even if the page prevents that.
func (b *tab) slash() {
	b.t.Helper()
	_, err := chromedp.Call(b.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: "keyDown", Key: "/", Text: "/"})
	must(b.t, err)
}

// navigate waits for the page that step leads to, and returns its status.
func (b *tab) navigate(step chromedp.Action[chromedp.Void]) int {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	response, err := chromedp.RunResponse(ctx, step)
	must(b.t, err)
	return int(response.Status)
}

// await waits until a script's value has the given text in it.
func (b *tab) await(script, want string) {
	b.t.Helper()
	var got string
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		var err error // there is one while a page is being left
		got, err = chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+script+")"))
		if err != nil {
			got = err.Error()
		} else if strings.Contains(got, want) {
			return
		}
	}
	b.t.Fatalf("%s is %q, want %q in it", script, got, want)
}

// see waits until an element shows the given text.
func (b *tab) see(selector, want string) {
	b.t.Helper()
	b.await(fmt.Sprintf("document.querySelector(%q)?.innerText", selector), want)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
