package browsertest

import (
	"context"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/belfry-go/belfry/workload"
)

func TestPageUpdatesWhileTextIsSelected(t *testing.T) {
	b, s := newTab(t), startService(t, nil)
	b.open(s.url + "/tasks")
	eval[bool](b, `getSelection().selectAllChildren(document.querySelector("td.what code")); true`)
	s.progress <- 0.5
	b.see("td.progress", "50%")
	s.submit(t)
	b.see("#live", "Holding") // the new row waits, and the page says so
	b.await("getSelection()", string(s.task[:16]))
	eval[bool](b, `getSelection().removeAllRanges(); true`)
	b.await(`document.querySelectorAll(".tasks tbody tr").length`, "2")
	b.see("#live", "Live")
}

func TestLiveStaysOffAcrossLinks(t *testing.T) {
	b, s := newTab(t), startService(t, nil)
	b.open(s.url + "/")
	b.click("#live")
	b.follow("nav a[href=tasks]")
	b.see("#live", "Not live")
}

func TestMenusAreCurrentAfterBack(t *testing.T) {
	b, s := newTab(t), startService(t, nil)
	b.open(s.url + "/tasks")
	eval[string](b, `document.querySelector("[name=queue]").value = "default"`)
	b.follow("form[role=search] button")
	b.await("location.search", "queue=default")
	_, err := s.kind.Submit(t.Context(), s.tasks, 0, workload.TaskOptions{Queue: "new"})
	must(t, err)

	eval[bool](b, "setTimeout(() => history.back()); true")
	b.await(`"[" + location.search + "]"`, "[]")
	b.await(`document.querySelector("[name=queue]")?.selectedOptions[0].text`, "Any queue")
	b.await(`document.querySelector("[name=queue]").textContent`, "new")
	_, err = s.kind.Submit(t.Context(), s.tasks, 0, workload.TaskOptions{Queue: "newer"})
	must(t, err)
	b.await(`document.querySelector("[name=queue]").textContent`, "newer")
}

func TestWorkflowIsFollowedAndSignalled(t *testing.T) {
	b, s := newTab(t), startService(t, allow)
	kind := workload.NewKind[int, string]("order", workload.TaskOptions{})
	must(t, kind.Handle(s.tasks, func(ctx context.Context, task *workload.Task, _ int) (string, error) {
		note, _, err := workload.NewSignal[string]("approval").Receive(ctx, task, 0)
		if err == nil {
			task.Logger().Info(note)
		}
		return note, err
	}))
	order, err := kind.Submit(t.Context(), s.tasks, 0, workload.TaskOptions{})
	must(t, err)
	b.open(s.url + "/task?id=" + string(order.ID()))
	b.see(".facts", "Waits for the signal approval")
	eval[bool](b, `document.querySelector("details[data-key=signal]").open = true`)
	run(b, chromedp.SendKeys(chromedp.CSS("[name=value]"), `"<b>fine</b>"`))
	b.click("[formaction=signal]")
	b.see(".log", "<b>fine</b>")
	b.see(".heading", "Completed")
}
