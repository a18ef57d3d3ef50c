package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/batonlock/baton/store"
)

const (
	// noteDelay is how long a live client takes at most to say whose turn it is. One that
	// has said nothing new for longer is not starting turns either.
	noteDelay = 1500 * time.Millisecond
	// notePoll is how often ForceReleaseIf looks for that note.
	notePoll = 50 * time.Millisecond
)

// ForceRelease takes name from whoever holds it.
func (e *Engine) ForceRelease(ctx context.Context, name, reason string) error {
	if err := CheckLength("reason", reason, MaxLabel); err != nil {
		return Named(name, "", err)
	}
	// Naming the holders keeps a resent request from hitting their successors. On
	// a hot key they may be gone by then, which has the same effect.
	lock, err := e.Inspect(ctx, name)
	if err != nil {
		return err
	}
	if len(lock.Holders) == 0 {
		return Named(name, "", ErrNotHeld)
	}
	ops := make([]*store.Op, len(lock.Holders))
	for i, holder := range lock.Holders {
		ops[i] = &store.Op{Kind: store.Evict, Name: name, Known: holder.Number, Reason: reason}
	}
	if err := e.do(ctx, ops...); err != nil {
		return err
	}
	awaitStandIns(ctx, lock.Holders...)
	return nil
}

// awaitStandIns waits until the next caller can enter in place of the evicted holders.
func awaitStandIns(ctx context.Context, evicted ...Entry) {
	if slices.ContainsFunc(evicted, func(h Entry) bool { return !h.Kept }) {
		_ = sleep(ctx, store.TurnWindow+2*time.Millisecond) // the release is done in any case
	}
}

// ForceReleaseIf takes name from the caller with the given fence, if that still holds.
// The server knows only tickets, so this waits for the holder's client to say whose
// turn it is, and evicts the ticket only if that note is still its last.
func (e *Engine) ForceReleaseIf(ctx context.Context, name string, fence int64, reason string) error {
	err := cmp.Or(CheckName(name), CheckLength("reason", reason, MaxLabel))
	if err == nil && fence>>TurnBits <= 0 {
		err = Invalid("%d is not a fence", fence)
	}
	if err != nil {
		return Named(name, "", err)
	}
	notHeld := Named(name, "", fmt.Errorf("%w with fence %d", ErrNotHeld, fence))
	lastNote, changed := "", time.Now()
	for {
		lock, err := e.InspectInUse(ctx, name)
		if err != nil {
			return err
		}
		holder := likelyHolder(lock.Holders, fence)
		if holder == nil {
			return notHeld
		}
		if seen := holder.ID + holder.Note; seen != lastNote {
			lastNote, changed = seen, time.Now()
		}
		silent := time.Since(changed) > noteDelay || holder.Note == "" && holder.Age > noteDelay
		if !holder.pinned() && !silent {
			if err := sleep(ctx, notePoll); err != nil {
				return err
			}
			continue
		}
		if !holder.has(fence) {
			return notHeld
		}
		op := &store.Op{Kind: store.Evict, Name: name, Ticket: holder.ID, Known: holder.Number, Note: holder.Note, Reason: reason}
		switch err := e.do(ctx, op); {
		case err != nil:
			return err
		case op.Status == store.Done || op.Status == store.Gone && op.Resent:
			awaitStandIns(ctx, *holder)
			return nil
		}
	}
}

// likelyHolder returns the ticket on which fence holds, or may yet turn out to: the one
// that shows it, or else the last that was granted before it and has not passed it.
func likelyHolder(holders []Entry, fence int64) (found *Entry) {
	for i := range holders {
		h := &holders[i]
		if h.shows(fence) {
			return h
		}
		if h.Fence <= fence && (found == nil || h.Number > found.Number) {
			found = h
		}
	}
	return found
}

func (h *Entry) shows(fence int64) bool {
	return h.Fence == fence || slices.ContainsFunc(h.note.Callers, func(c caller) bool { return c.Fence == fence || c.LeaseFence == fence })
}

// pinned reports whether the ticket's turn cannot change without the server hearing of it.
func (h *Entry) pinned() bool {
	if h.Kept || store.FlagsOf(h.ID) == 0 {
		return true
	}
	return !h.note.Rolling && len(h.note.Callers) > 0 && h.note.Callers[0].Fence >= h.Number<<TurnBits
}

// has reports whether fence holds by the ticket, as far as its client has told.
func (h *Entry) has(fence int64) bool {
	complete := h.pinned() && h.note.More == 0 && len(h.note.Callers) > 0 && !h.Kept
	return h.shows(fence) || !complete && fence>>TurnBits == h.Number
}
