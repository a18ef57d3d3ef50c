package engine

import (
	"context"
	"errors"
	"fmt"
)

type leaseKey struct{}

// leaseContext is a cancellable context that knows its lease.
type leaseContext struct {
	context.Context
	lease *Lease
}

func (c *leaseContext) Value(key any) any {
	if key == (leaseKey{}) {
		return c.lease
	}
	return c.Context.Value(key)
}

// Err looks at the clock itself, so that a holder who asks just after a pause
// is not misled by a timer that has yet to fire.
func (c *leaseContext) Err() error {
	if err := c.Context.Err(); err != nil {
		return err
	}
	c.lease.check()
	return c.Context.Err()
}

// FromContext returns the innermost lease that ctx comes from, or nil.
func FromContext(ctx context.Context) *Lease {
	l, _ := ctx.Value(leaseKey{}).(*Lease)
	return l
}

// nest ties l to the live leases that ctx comes from, so that it is lost with any of
// them. It reports whether one of those is of the same engine.
func (l *Lease) nest(ctx context.Context) (sameEngine bool) {
	for outer := FromContext(ctx); outer != nil; outer = outer.outer {
		if !outer.adopt(l) {
			continue
		}
		if l.outer == nil {
			l.outer = outer
		}
		sameEngine = sameEngine || outer.engine == l.engine
	}
	return sameEngine
}

func (l *Lease) adopt(inner *Lease) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.state != held {
		return false
	}
	rare := l.rareParts()
	if rare.inner == nil {
		rare.inner = map[*Lease]struct{}{}
	}
	rare.inner[inner] = struct{}{}
	return true
}

// unnest undoes nest.
func (l *Lease) unnest() {
	for outer := l.outer; outer != nil; outer = outer.outer {
		outer.mu.Lock()
		if outer.rare != nil {
			delete(outer.rare.inner, l)
		}
		outer.mu.Unlock()
	}
}

// loseInner ends the leases that were taken under l, which cause has ended.
func (l *Lease) loseInner(inner map[*Lease]struct{}, cause error) {
	for nested := range inner {
		nested.outerLost.Store(true)
		if errors.Is(cause, ErrLost) || nested.engine == l.engine && errors.Is(cause, ErrClosed) {
			nested.lose(cause)
			continue
		}
		outer, _ := errors.AsType[*Error](cause)
		err := fmt.Errorf("%w with the lease that it was taken under: %w", ErrLost, outer.Err)
		if nested.engine == l.engine && nested.shares(outer.Name, l) {
			nested.reachLimit()
			err = outer.Err
		}
		nested.lose(&Error{Name: outer.Name, Label: outer.Label, Err: err})
	}
}

// shares reports whether l has re-entered outer's hold on name.
func (l *Lease) shares(name string, outer *Lease) bool {
	h := outer.holdOf(name)
	if h == nil {
		return false
	}
	for _, other := range h.liveLeases() {
		if other == l {
			return true
		}
	}
	return false
}
