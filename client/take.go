package client

import (
	"errors"
	"slices"
	"time"
)

const (
	// maxJoint is the most names that a call can queue on in one step.
	maxJoint = 64
	// jointPatience is how long such a call at first keeps a name idle.
	jointPatience = time.Second
)

// takeAll takes the claims at todo, in that order. It tries a run of them at
// once. At a busy name it keeps only those before it, and waits in that name's
// queue. So a call waits only for a name that sorts after all that it holds,
// which rules out deadlock, and no caller of a single name can starve it.
func (a *attempt) takeAll(todo []int) error {
	if a.settings.joint {
		var err error
		if todo, err = a.takeJointly(todo); err != nil {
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
	}
	return taken, nil
}

// takeJointly queues in one step on all the claims at todo that wait, and returns
// the others. Every queue then has such calls in the same order, so they cannot
// deadlock each other.
//
// They can deadlock with a caller that holds one name while it asks for the next.
// So one that holds a name beyond the first that it lacks starts over, with twice
// the patience each time. It must not keep its place on some names only: it would
// then be such a caller itself, and stall the calls behind it in turn.
func (a *attempt) takeJointly(todo []int) (others []int, err error) {
	var joint []int
	for _, i := range todo {
		if a.claims[i].waits() {
			joint = append(joint, i)
		} else {
			others = append(others, i)
		}
	}
	if len(joint) > maxJoint {
		return nil, invalid("WithJointQueue takes up to %d names, not %d", maxJoint, len(joint))
	} else if len(joint) < 2 || !a.client.engine.Session().Atomic() {
		return todo, nil
	}
	err = a.ask(joint, true)
	for patience := jointPatience; err == nil; {
		if err = a.await(joint, time.After(patience)); !errors.Is(err, errImpatient) {
			break
		}
		if err = nil; a.holdsOutOfOrder(joint) {
			a.withdraw(joint)
			patience, err = 2*patience, a.ask(joint, true)
		}
	}
	return others, err
}

func (a *attempt) holdsOutOfOrder(run []int) bool {
	rest := run[a.heldOf(run):]
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(rest) > 0 && a.unanswered > 0 && slices.ContainsFunc(rest[1:], func(i int) bool { return a.holds[i].fence != 0 })
}
