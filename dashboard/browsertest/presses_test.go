package browsertest

import (
	"fmt"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/belfry-go/belfry/workload"
)

// actionLog keeps the dashboard's log.
type actionLog struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *actionLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

var loggedVerb = regexp.MustCompile(`msg=dashboard\.action\S* action=(\S+)`)

// want checks the verbs of all the actions that have been tried.
func (l *actionLog) want(t *testing.T, want string) {
	t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	var verbs []string
	for _, match := range loggedVerb.FindAllStringSubmatch(l.text.String(), -1) {
		verbs = append(verbs, match[1])
	}
	if got := strings.Join(verbs, " "); got != want {
		t.Fatalf("the actions were %q, want %q", got, want)
	}
}

// twice presses once, and again as soon as the action has been done. The page's clock stands still meanwhile,
// so the second press is as quick as a double click however slow this machine is.
func (b *tab) twice(first, second func()) {
	b.t.Helper()
	eval[bool](b, `notice.textContent = ""; performance.now = ((now) => () => now)(performance.now()); true`)
	first()
	b.await(`notice.textContent !== ""`, "true")
	time.Sleep(100 * time.Millisecond) // in which the page would change, if it did not wait
	second()
	eval[bool](b, `delete performance.now`)
}

func TestDoublePressesActOnce(t *testing.T) {
	b, s := newTab(t), startService(t, allow)
	doubleClick := func(verb string) {
		t.Helper()
		at := b.mouseDown("[formaction=" + verb + "]")
		b.twice(func() { run(b, mouseUp(at)) }, func() { run(b, chromedp.MouseClickXY(at.X, at.Y, chromedp.ClickCount(2))) })
	}
	b.open(s.url + "/task?id=" + string(s.submitAt(t, time.Now().Add(24*time.Hour))))
	doubleClick("cancel")
	b.see(".heading", "Canceled")
	doubleClick("retry")
	b.see(".heading", "Running")

	b.open(s.url + "/")
	doubleClick("pause")
	b.see("td.status", "Paused")
	doubleClick("run")
	b.see("td.status", "Failing")

	b.middleOf("[formaction=resume]")
	eval[bool](b, `document.querySelector("[formaction=resume]").focus(); true`)
	enter := func() { b.press("\r") }
	b.twice(enter, enter)
	b.middleOf("[formaction=pause]")
	s.actions.want(t, "cancel retry pause run resume")
}

func TestDoubleClickWithoutScripts(t *testing.T) {
	b, s := newTab(t), startService(t, allow)
	_, err := chromedp.Call(b.ctx, emulation.SetScriptExecutionDisabled, emulation.SetScriptExecutionDisabledParams{Value: true})
	must(t, err)
	b.open(s.url + "/task?id=" + string(s.submitAt(t, time.Now().Add(24*time.Hour))))
	at := b.middleOf("[formaction=cancel]")
	b.follow("[formaction=cancel]")
	b.see(".heading", "Canceled")
	b.await(fmt.Sprintf(`document.elementFromPoint(%v, %v).matches("button")`, at.X, at.Y), "false")
	b.await(`getComputedStyle(document.querySelector("[formaction=retry]")).animationName`, "unpressable")
}

func TestSecondTapMeetsNoOtherRow(t *testing.T) {
	b, s := newTab(t), startService(t, allow)
	run(b, chromedp.EmulateViewport(390, 800, chromedp.EmulateMobile, chromedp.EmulateTouch))
	tomorrow := time.Now().Add(24 * time.Hour)
	other, tapped := s.submitAt(t, tomorrow), s.submitAt(t, tomorrow)
	b.open(s.url + "/tasks?state=queued&reason=scheduled")
	at := b.middleOf("[formaction=cancel]")
	tap := func() { b.tapAt(at) }
	b.twice(tap, tap)

	// The row leaves the list when the finger has been away for a while.
	b.await(fmt.Sprintf(`document.querySelector("tr[data-key='%s']") === null`, tapped), "true")
	s.actions.want(t, "cancel")
	status, err := s.tasks.Status(t.Context(), other)
	if err != nil || status.State != workload.Queued {
		t.Errorf("the other task is %v: %v", status.State, err)
	}
}

func TestTapOnARowThatHasJustMoved(t *testing.T) {
	b, s := newTab(t), startService(t, allow)
	run(b, chromedp.EmulateViewport(390, 800, chromedp.EmulateMobile, chromedp.EmulateTouch))
	b.open(s.url + "/tasks")
	b.see("td.status", "Running")
	eval[bool](b, `performance.now = ((now) => () => now)(performance.now()); true`) // so that the tap comes just after the move
	newer := s.submit(t)
	b.await(`document.querySelector(".tasks tbody tr").dataset.key`, string(newer))
	b.tapAt(b.middleOf("[formaction=cancel]"))
	b.see("#notice", "the list had just moved")
	s.actions.want(t, "")
}

func TestPressedRowShowsItsNewState(t *testing.T) {
	b, s := newTab(t), startService(t, allow)
	s.submitAt(t, time.Now().Add(24*time.Hour))
	s.submitAt(t, time.Now().Add(24*time.Hour))
	b.open(s.url + "/tasks?state=queued&reason=scheduled")
	b.click("[formaction=cancel]")
	b.see("td.status", "Canceled") // although it no longer belongs in this list
	run(b, chromedp.MouseEvent("mouseMoved", 1, 1))
	b.await(`document.querySelectorAll(".tasks tbody tr").length`, "1")
}

func TestLostReplyMayHaveBeenDone(t *testing.T) {
	b, s := newTab(t), startService(t, allow)
	s.loseReplies.Store(true)
	b.open(s.url + "/")
	b.click("[formaction=run]")
	b.see("#notice", "This may have been done: the server answered 504")
	b.see("td.status", "Failing")
}

func TestBulkActionAsksFirst(t *testing.T) {
	b, s := newTab(t), startService(t, allow)
	for range 3 {
		s.submitAt(t, time.Now().Add(24*time.Hour))
	}
	b.open(s.url + "/tasks?reason=scheduled")
	b.follow(".bulk a")
	b.see("h1", "Cancel 3 tasks?")
	s.actions.want(t, "")
	b.await(`getComputedStyle(document.querySelector("button.primary")).pointerEvents`, "auto")
	b.follow("button.primary")
	b.see("#notice", "Canceled 3 tasks")
	b.see(".counts", "Canceled 3")
}
