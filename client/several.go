package client

import (
	"errors"
	"slices"
	"time"
)

// There are two ways to take several names.
//
// In order is always safe: a call waits only for a name that sorts after all
// that it holds, so calls cannot deadlock, and it waits in that name's queue, so
// none starves. But under contention each holds its first names idle for a round
// trip and a whole second queue, and convoys form.
//
// Together is several times as fast there, and fairer: a call joins every queue
// in one atomic step, so all queues agree on the order of the calls. It can
// still deadlock with a caller that holds one name and then asks for another,
// so after togetherPatience it gives up all past the first name that it lacks,
// and goes on in order. As the two ways stall each other, the client then keeps
// to order until none of its calls has met a busy name for orderedLull.
const (
	maxTogether      = 8
	togetherPatience = 250 * time.Millisecond
	orderedLull      = 5 * time.Second
)

// takeAll takes the claims at todo, which are in the order to keep to.
func (a *attempt) takeAll(todo []int) error {
	if a.mayTakeTogether(todo) {
		taken, err := a.takeTogether(todo)
		if todo = todo[taken:]; err != nil {
			return err
		}
	}
	for width := len(todo); len(todo) > 0; {
		n := 1
		for n < min(width, len(todo)) && a.claims[todo[n]].stage() == a.claims[todo[0]].stage() {
			n++
		}
		taken, err := a.takeRun(todo[:n])
		if err != nil {
			return err
		}
		// After a miss the runs start small, or many busy names would cost their square.
		if todo = todo[taken:]; taken < n {
			width = 1
		} else {
			width = min(4*width, len(todo))
		}
	}
	return nil
}

// takeRun waits for a single claim, or tries several at once and keeps those
// before the first that is busy. It returns how many it kept.
func (a *attempt) takeRun(run []int) (int, error) {
	err := a.ask(run, false)
	if err == nil {
		err = a.await(run, nil)
	}
	if err != nil || len(run) == 1 {
		return len(run), err
	}
	taken := a.heldOf(run)
	if taken < len(run) {
		a.withdraw(run[taken:])
		if a.client.keepsToOrder(a.began) {
			a.client.keepToOrder()
		}
	}
	return taken, nil
}

func (a *attempt) mayTakeTogether(todo []int) bool {
	c := a.client
	if len(todo) < 2 || len(todo) > maxTogether || a.outer != nil || !c.engine.Session().Atomic() ||
		slices.ContainsFunc(todo, func(i int) bool { return !a.claims[i].waits() }) {
		return false
	}
	return !c.keepsToOrder(a.began)
}

// takeTogether returns how many of the first claims at todo it holds.
func (a *attempt) takeTogether(todo []int) (int, error) {
	patience := time.NewTimer(togetherPatience)
	defer patience.Stop()
	err := a.ask(todo, true)
	if err == nil {
		err = a.await(todo, patience.C)
	}
	if !errors.Is(err, errImpatient) {
		return len(todo), err
	}
	kept := min(a.heldOf(todo)+1, len(todo))
	a.withdraw(todo[kept:])
	a.client.keepToOrder()
	return kept, a.await(todo[:kept], nil)
}

func (c *Client) keepsToOrder(now time.Time) bool {
	until := c.orderedUntil.Load()
	return until != nil && now.Before(*until)
}

func (c *Client) keepToOrder() {
	until := time.Now().Add(orderedLull)
	c.orderedUntil.Store(&until)
}
