package txn

import (
	"cmp"
	"context"
	"time"

	"github.com/batonlock/baton/internal/engine"
	"github.com/batonlock/baton/store"
)

// Condition is what a step requires of a name that it does not lock.
type Condition uint8

const (
	// Held requires that someone holds the name, or that it is being kept; with
	// Step.Content, by a holder with that content. It is checked once, and the
	// holder may leave before the commit.
	Held Condition = iota + 1
	// NotHeld requires that nobody holds or awaits the name, and keeps lockers
	// waiting until the transaction ends. Any number may require it at once.
	NotHeld
)

// Step is one change and its lock, or a condition. Only Lock must be set.
//
// Steps may name one lock twice. It is then taken once: exclusively, without
// waiting or by force if any of them says so, and with the longest Keep.
type Step struct {
	// Lock is the name to lock: by default exclusively, and waiting for it.
	Lock string
	// Name stands for the step in errors. The default is Lock.
	Name string

	// Prepare checks that the step can commit, and must change nothing.
	Prepare func(context.Context) error
	// Commit makes the change.
	Commit func(context.Context) error
	// Rollback undoes Commit, even one that failed, so it must cope with a change
	// that was made in part or not at all. Without it, a Commit that failed counts
	// as having changed nothing, and one that succeeded as impossible to undo.
	Rollback func(context.Context) error

	// Shared takes the lock as a reader of package rwlock does.
	Shared bool
	// NoWait fails the transaction with [client.ErrBusy] instead of waiting.
	NoWait bool
	// Force takes the lock from its holders, who get [client.ErrLost]. That happens
	// once the other locks are taken, and is not undone if the transaction fails.
	// A lock that is only being kept stays so, unless a commit with Keep sets its
	// time anew.
	Force bool
	// Content is stored with the lock. With Held it is the content required.
	Content string
	// Keep leaves the lock held for this long after the commit, as a cooldown or a
	// mark. A transaction that fails releases it at once.
	Keep time.Duration

	// Require, if set, makes the step a condition on Lock, which it does not take.
	Require Condition
}

func (s *Step) name() string { return cmp.Or(s.Name, s.Lock) }

// check covers what merging could hide from the client, or what the client would
// see only after a forced lock was taken.
func (s *Step) check() error {
	switch {
	case s.Lock == "" || len(s.Lock) > store.MaxName:
		return engine.Invalid("the lock's name has %d bytes, outside 1 to %d", len(s.Lock), store.MaxName)
	case s.Rollback != nil && s.Commit == nil:
		return engine.Invalid("it has a Rollback, but no Commit to undo")
	case s.Keep < 0:
		return engine.Invalid("the time to keep is %v, under 0", s.Keep)
	case s.Force && s.Shared:
		return engine.Invalid("a shared lock cannot be forced")
	case s.Require > NotHeld:
		return engine.Invalid("there is no condition %d", s.Require)
	case s.Require != 0 && (s.Shared || s.NoWait || s.Force || s.Keep != 0):
		return engine.Invalid("a condition takes no lock, so it has no Shared, NoWait, Force or Keep")
	case s.Require == NotHeld && s.Content != "":
		return engine.Invalid("a name that is not held has no content")
	}
	return nil
}

func (s *Step) claim() engine.Claim {
	c := engine.Claim{Name: s.Lock, NoWait: s.NoWait, Force: s.Force, Content: s.Content, Keep: s.Keep}
	if s.Require == NotHeld {
		c.Mode = engine.Vacant
		c.NoWait = true
	} else if s.Shared {
		c.Mode = engine.Read
	}
	return c
}

// merge widens c to cover other, a claim on the same name.
func merge(c *engine.Claim, other engine.Claim) error {
	if c.Content != "" && other.Content != "" && c.Content != other.Content {
		return engine.Invalid("another step gives this lock a different content")
	}
	if c.Mode != other.Mode {
		c.Mode = engine.Exclusive
	}
	c.NoWait = c.NoWait || other.NoWait
	c.Force = c.Force || other.Force
	c.Content = cmp.Or(c.Content, other.Content)
	c.Keep = max(c.Keep, other.Keep)
	return nil
}

// claimsOf checks steps, and returns one claim for each name that they take or
// keep vacant.
func claimsOf(steps []Step) ([]engine.Claim, *StepError) {
	claims := make([]engine.Claim, 0, len(steps))
	index := make(map[string]int, len(steps))
	for i := range steps {
		s := &steps[i]
		err := s.check()
		if at, seen := index[s.Lock]; err == nil && s.Require != Held {
			if seen {
				err = merge(&claims[at], s.claim())
			} else {
				index[s.Lock] = len(claims)
				claims = append(claims, s.claim())
			}
		}
		if err != nil {
			return nil, &StepError{Step: s.name(), Err: err}
		}
	}
	for i := range steps {
		s := &steps[i]
		var err error
		switch at, claimed := index[s.Lock]; {
		case s.Require == Held && claimed:
			err = engine.Invalid("another step locks this name, or requires it not held")
		case s.Require == NotHeld && claims[at].Force:
			err = engine.Invalid("another step takes this name by force")
		case len(claims) == 0 && (s.Prepare != nil || s.Commit != nil):
			err = engine.Invalid("it would run under no lock at all")
		}
		if err != nil {
			return nil, &StepError{Step: s.name(), Err: err}
		}
	}
	return claims, nil
}
