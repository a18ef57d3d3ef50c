//go:build unix

package chaos

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/test/history"
)

type queuedKey struct{}

// noteWait is the OnWait hook. The time that it stores errs late.
func noteWait(ctx context.Context, e hooks.Event) {
	if queued, ok := ctx.Value(queuedKey{}).(*atomic.Int64); ok && len(e.Names) == 0 {
		ago := time.Since(e.Time)
		queued.Store(int64(now() - ago))
	}
}

// acquire records a call of lock, and returns nil if that failed. Some calls that
// wait are cut short, by their context or by a limit.
func (w *worker) acquire(of []name, shape history.Shape, try bool, lock lockFunc) *hold {
	return w.acquireAs(history.Record{Shape: shape}, of, try, lock)
}

type lockFunc func(context.Context, ...client.LockOption) (*client.Lease, error)

// acquireAs is acquire for a call whose record r has its Shape, and may have Traits
// and a Lease.
func (w *worker) acquireAs(r history.Record, of []name, try bool, lock lockFunc) *hold {
	time.Sleep(w.upTo(2 * time.Millisecond))
	queued := new(atomic.Int64)
	ctx, cancel := context.WithCancel(context.WithValue(context.Background(), queuedKey{}, queued))
	defer cancel()
	r.Kind = history.Granted
	r.Process = w.process
	r.Name = of[0]
	r.Called = now()
	if r.Lease == 0 {
		r.Lease = w.journal.newLease()
	}
	var opts []client.LockOption
	limit := w.upTo(30 * time.Millisecond)
	switch percent := w.IntN(100); {
	case try:
	case percent < 2:
		defer time.AfterFunc(limit, cancel).Stop()
	case percent < 4:
		opts = append(opts, client.WithMaxWait(limit))
	}
	// A calm spell serves every waiter. This one may be killed before the end shows it up.
	stranded := time.AfterFunc(patience, func() { w.complain(of[0], now()-patience, history.Nothing, "a waiter is stranded") })
	lease, err := lock(ctx, opts...)
	stranded.Stop()
	r.Entered, r.Queued = now(), history.Instant(queued.Load())
	switch {
	case err == nil:
		return w.hold(lease, of, r, queued)
	case try && errors.Is(err, client.ErrBusy):
	case opts != nil && errors.Is(err, client.ErrWaitTimeout), ctx.Err() != nil && errors.Is(err, context.Canceled):
		if r.Entered-r.Called > limit+promptly {
			w.complain(of[0], r.Called, history.Starvation, "a wait of at most %v took %v", limit, r.Entered-r.Called)
		}
		r.Kind, r.Entered = history.GaveUp, r.Called+limit
		w.journal.add(r)
	default:
		w.complain(of[0], r.Called, history.Outage, "acquire: %v", err)
		time.Sleep(20 * time.Millisecond)
	}
	return nil
}

// A hold is a lease and its records, one for each name.
type hold struct {
	*client.Lease
	worker  *worker
	queued  *atomic.Int64
	entries []*entry
}

func (w *worker) hold(lease *client.Lease, of []name, r history.Record, queued *atomic.Int64) *hold {
	h := &hold{Lease: lease, worker: w, queued: queued}
	r.Until = h.expiry() + timeToStop
	if lease.Context().Err() != nil {
		r.Kind = history.Late
	}
	for _, n := range of {
		r.Name, r.Fence = n, lease.FenceOf(names[n])
		h.entries = append(h.entries, w.journal.add(r))
	}
	return h
}

// expiry errs early.
func (h *hold) expiry() history.Instant {
	at := now()
	return at + time.Until(h.Expiry())
}

// note records how long the hold is sure to last, or that it ends here. A live
// context counts even past the expiry, so that one which fails to end is caught.
func (h *hold) note(ending bool) {
	at := now()
	until := h.expiry() + timeToStop
	if h.Context().Err() == nil {
		until = max(until, at)
	}
	if ending {
		until = min(until, at)
	}
	for _, e := range h.entries {
		e.Until = until
		if e.Kind != history.Converted {
			e.Queued = history.Instant(h.queued.Load())
		}
		e.save()
	}
}

// hang stays until well after the lease has ended.
func (h *hold) hang() {
	began := now()
	select {
	case <-h.Context().Done():
	case <-time.After(ttl + promptly):
		h.worker.complain(h.entries[0].Name, began, history.Starvation, "the context outlived its renewal limit")
	}
	time.Sleep(2 * timeToStop)
}

// convert ends the hold's record, and goes on in one of another shape.
func (h *hold) convert(shape history.Shape, called history.Instant) {
	old := h.entries[0]
	r := old.Record
	r.Kind = history.Converted
	r.Shape = shape
	r.Called = called
	r.Queued = 0
	r.Entered = now()
	r.Fence = h.Fence()
	if h.Context().Err() != nil {
		r.Kind = history.Late
	}
	h.note(true)
	if old.Kind != history.Late {
		old.Until = min(old.Until, r.Entered)
		old.save()
	}
	r.Until = h.expiry() + timeToStop
	h.entries[0] = h.worker.journal.add(r)
}

func (h *hold) upgrade() bool {
	began := now()
	err := h.Upgrade(context.Background())
	if err == nil {
		h.convert(history.Exclusive, began)
	} else if !errors.Is(err, client.ErrBusy) {
		h.worker.complain(catalog, h.entries[0].Called, history.Outage, "upgrade: %v", err)
	}
	return err == nil
}

func (h *hold) downgrade() {
	called := h.entries[0].Called
	h.convert(history.Shared, called)
	if err := h.Downgrade(context.Background()); err != nil {
		h.worker.complain(catalog, called, history.Outage, "downgrade: %v", err)
	}
}

// unlock reports whether it succeeded.
func (h *hold) unlock() bool {
	h.note(true)
	first, expiry := h.entries[0], h.expiry()
	err := h.Unlock(context.Background())
	if err == nil || errors.Is(err, client.ErrRenewLimit) {
		return err == nil
	}
	// Only force, or two faults at once, can take a lease away before its expiry.
	needs := history.Outage
	if errors.Is(err, client.ErrNotHeld) && now() < expiry {
		needs = history.Theft
		if strings.Contains(err.Error(), "cut off") { // a replica has left, and no sentinel is heard
			needs = history.Deafness
		}
	}
	n := first.Name
	if named, ok := errors.AsType[*client.Error](err); ok {
		for _, e := range h.entries {
			if names[e.Name] == named.Name {
				n = e.Name
			}
		}
	}
	h.worker.complain(n, first.Called, needs, "unlock: %v", err)
	return false
}
