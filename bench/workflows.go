package main

import "slices"

// workflows is one library's way to run each of four workflows to its end.
type workflows interface {
	steps(n int) (sum int)    // step i returns i
	children(n int) (sum int) // child i returns i

	// write has a workflow write the items 0 to n-1.
	write(n int) (read func() []int)

	// rally has two workflows pass a number to and fro. Each return adds one to it.
	rally(trips int) (number int)

	close()
}

func openWorkflows(library string, at site) workflows {
	if library == dbosLibrary {
		return openDBOSWorkflows(at)
	}
	return openBelfryWorkflows(at.Database)
}

// sumBelow is what the workflows of n steps and of n children must return.
func sumBelow(n int) int { return n * (n - 1) / 2 }

// workflowRows are the workflows, beside DBOS.
func workflowRows() []row {
	beside := func(name, job string, target float64, m libraryMeasure) []row {
		return row{name: name, job: job, unit: perSecond, contenders: []contender{m.ours(), m.peer(dbosLibrary, target)}}.on(everyStore...)
	}
	return slices.Concat(
		beside("steps-3", "Workflows of 3 steps, 64 callers", 5, workflowRate(3)),
		beside("steps-10", "Workflows of 10 steps, 64 callers", 5, workflowRate(10)),
		beside("children", "Children, of a parent with 1,000", 20, childRate),
		beside("output", "Output items, written by one workflow", 20, outputRate),
		beside("signals", "Round trips of a signal, 32 pairs", 3, signalRate),
	)
}

func workflowRate(steps int) libraryMeasure {
	return func(library string, at site) result {
		w := openWorkflows(library, at)
		defer w.close()
		return result{Value: callRate(64, func(int) { expect("the sum of the steps", w.steps(steps), sumBelow(steps)) })}
	}
}

// itemRate returns the items a second of one caller, whose every call handles n of them.
func itemRate(n int, call func(n int)) result {
	call(n/10 + 1) // to warm up
	restartProfile()
	calls, took := callFor(window(), 1, 0, func(int) { call(n) })
	return rate(calls*n, took)
}

func childRate(library string, at site) result {
	w := openWorkflows(library, at)
	defer w.close()
	children, note := 1000, ""
	if library == dbosLibrary && at.Near != nil {
		children, note = 60, "60 children, since it spends several round trips on each"
	}
	res := itemRate(scaled(children), func(n int) { expect("the sum of the children", w.children(n), sumBelow(n)) })
	res.Note = note
	return res
}

func outputRate(library string, at site) result {
	w := openWorkflows(library, at)
	defer w.close()
	// A workflow writes for a small part of the window, and for far longer than it takes to start.
	items := 20_000
	if library == dbosLibrary {
		items = 1000
		if at.Near != nil {
			items = 300
		}
	}
	var checks []func()
	res := itemRate(scaled(items), func(n int) {
		read := w.write(n)
		checks = append(checks, func() { expectItems(read(), n) })
	})
	for _, checkItems := range checks {
		checkItems()
	}
	return res
}

func expectItems(items []int, n int) {
	expect("items read", len(items), n)
	for i, item := range items {
		expect("an item", item, i)
	}
}

func signalRate(library string, at site) result {
	w := openWorkflows(library, at)
	defer w.close()
	trips, note := 10, ""
	if library == dbosLibrary && !at.Database.isPostgres() {
		trips, note = 1, "on SQLite it looks for signals once a second, and has no setting for that"
	}
	const pairs = 32
	callEach(pairs, pairs, func(int) { w.rally(trips / 10) }) // to warm up
	restartProfile()
	rallies, took := callFor(window(), pairs, 0, func(int) { expect("the number", w.rally(trips), trips) })
	return result{rate(rallies*trips, took).Value, note}
}

// player is the arguments of a workflow in a rally. The one that is given its partner serves.
type player[ID comparable] struct {
	Partner ID `json:",omitzero"`
	Trips   int
}

type ball[ID any] struct {
	From   ID
	Number int
}

// play is one side of a rally, in either library.
func (p player[ID]) play(send func(to ID, number int) error, receive func() (ball[ID], error)) (number int, err error) {
	var nobody ID
	serves := p.Partner != nobody
	for range p.Trips {
		if serves {
			err = send(p.Partner, number)
			if err != nil {
				return 0, err
			}
		}
		b, err := receive()
		if err != nil {
			return 0, err
		}
		number = b.Number
		if !serves {
			err = send(b.From, number+1)
			if err != nil {
				return 0, err
			}
		}
	}
	return number, nil
}
