package browsertest

import (
	"fmt"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
)

type point struct{ X, Y float64 }

// middleOf waits for an element that is ready to be pressed, and brings it into view.
func (b *tab) middleOf(selector string) point {
	b.t.Helper()
	b.await(fmt.Sprintf(`document.querySelector(%q)?.closest("[aria-busy]") === null`, selector), "true")
	b.await(fmt.Sprintf(`document.querySelector(%q)?.checkVisibility()`, selector), "true")
	return eval[point](b, fmt.Sprintf(`{
		const element = document.querySelector(%q);
		element.scrollIntoView({block: "nearest"});
		const {x, y, width, height} = element.getClientRects()[0];
		({x: x + width / 2, y: y + height / 2});
	}`, selector))
}

// mouseDown holds the mouse's button down on an element, and returns where. A live page can move between
// the aim and the press, and a browser can drop input. So, like a person, it aims again if it has missed.
func (b *tab) mouseDown(selector string) point {
	b.t.Helper()
	var at point
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		at = b.middleOf(selector)
		run(b, chromedp.MouseEvent("mousePressed", at.X, at.Y, chromedp.ButtonLeft, chromedp.ClickCount(1)))
		if eval[bool](b, fmt.Sprintf(`document.querySelector(%q)?.matches(":active") === true`, selector)) {
			return at
		}
		run(b, mouseUp(point{1, 1})) // away from whatever was pressed, so that this is not clicked
	}
	there := eval[string](b, fmt.Sprintf(`String(document.elementFromPoint(%v, %v)?.cloneNode().outerHTML)`, at.X, at.Y))
	b.t.Fatalf("%s cannot be pressed: at %v is %s", selector, at, there)
	return at
}

// mouseUp completes the click that mouseDown began.
func mouseUp(at point) chromedp.Action[chromedp.Void] {
	return chromedp.MouseEvent("mouseReleased", at.X, at.Y, chromedp.ButtonLeft, chromedp.ClickCount(1))
}

func (b *tab) click(selector string) {
	b.t.Helper()
	run(b, mouseUp(b.mouseDown(selector)))
}

// follow clicks on an element that leads to another page, and returns that page's status.
func (b *tab) follow(selector string) int {
	b.t.Helper()
	return b.navigate(mouseUp(b.mouseDown(selector)))
}

func (b *tab) tapAt(at point) {
	b.t.Helper()
	for _, event := range []input.DispatchTouchEventParams{
		{Type: "touchStart", TouchPoints: []*input.TouchPoint{{X: at.X, Y: at.Y}}},
		{Type: "touchEnd", TouchPoints: []*input.TouchPoint{}},
	} {
		_, err := chromedp.Call(b.ctx, input.DispatchTouchEvent, event)
		must(b.t, err)
	}
}
