//go:build unix

package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/fence"
	"github.com/batonlock/baton/rwlock"
	"github.com/batonlock/baton/semaphore"
)

const (
	processes = 4

	ttl        = time.Second
	fairWindow = 10 * time.Millisecond
	// timeToStop is how long after a lease's expiry nobody else may enter. It is
	// the documented figure, not the watchdog's own, which is under test.
	timeToStop = ttl / 10

	permits = 4
	// whole is the weight of an exclusive hold. A reader weighs 1, and a permit whole/permits.
	whole = 200

	counterKey = "counter"
)

// A name is a lock.
type name uint8

const (
	hot name = iota
	counter
	catalog
	pool
	slow
	account               // the first of four
	private = account + 4 // the first of one for each process
	names   = private + processes
)

func (n name) String() string {
	switch {
	case n >= private:
		return fmt.Sprint("private:", uint8(n-private))
	case n >= account:
		return fmt.Sprint("account:", uint8(n-account))
	}
	return [...]string{"hot", "counter", "catalog", "pool", "slow"}[n]
}

// jobs are what the goroutines of each process do, over and over.
var jobs = []struct {
	workers int
	run     func(*worker)
}{
	{64, (*worker).mutex},
	{2, (*worker).increment},
	{6, (*worker).readOrWrite},
	{4, (*worker).takePermits},
	{2, (*worker).transfer},
	{1, (*worker).linger},
	{1, (*worker).alone},
}

type worker struct {
	*rand.Rand
	process  uint8
	client   *client.Client
	journal  *journal
	resource *redis.Client
}

func (w *worker) chance(percent int) bool { return w.IntN(100) < percent }

func (w *worker) upTo(d time.Duration) time.Duration { return time.Duration(w.Int64N(int64(d))) + 1 }

// work usually takes no time, which makes the most hand-overs.
func (w *worker) work() {
	if w.chance(3) {
		time.Sleep(w.upTo(2 * time.Millisecond))
	}
}

func (w *worker) complain(n name, since instant, e excuse, format string, args ...any) {
	w.journal.complain(complaint{Process: w.process, Name: n, From: since, To: now(), Excuse: e, Text: fmt.Sprintf(format, args...)})
}

func (w *worker) mutex() {
	try := w.chance(1)
	h := w.acquire([]name{hot}, whole, try, func(ctx context.Context, opts ...client.LockOption) (*client.Lease, error) {
		if try {
			return w.client.TryLock(ctx, hot.String(), opts...)
		}
		return w.client.Lock(ctx, hot.String(), opts...)
	})
	if h == nil {
		return
	}
	if w.chance(10) {
		w.reenter(h)
	}
	w.work()
	h.unlock()
}

// reenter leaves the outer hold to show that the inner Unlock kept the lock.
func (w *worker) reenter(h *hold) {
	began := now()
	inner, err := w.client.TryLock(h.Context(), hot.String(), client.WithReentry(2))
	if err == nil {
		if inner.Fence() != h.Fence() && h.Context().Err() == nil {
			w.complain(hot, began, nothing, "re-entry changed the fence from %d to %d", h.Fence(), inner.Fence())
		}
		err = inner.Unlock(context.Background())
	}
	if err != nil && h.Context().Err() == nil {
		w.complain(hot, began, nothing, "re-entry under a live lease: %v", err)
	}
}

// increment never looks at its lease, so only the fence keeps the counter right.
// Now and then it outstays the lease, as a paused holder would.
func (w *worker) increment() {
	overstay := w.IntN(2000) == 0
	h := w.acquire([]name{counter}, whole, false, func(ctx context.Context, opts ...client.LockOption) (*client.Lease, error) {
		if overstay {
			opts = append(opts, client.WithMaxHold(20*time.Millisecond))
		}
		return w.client.Lock(ctx, counter.String(), opts...)
	})
	if h == nil {
		return
	}
	defer h.unlock()
	ctx, r := context.Background(), record{Kind: writing, Process: w.process, Name: counter, Called: now(), Fence: h.Fence()}
	value, err := fence.Do(ctx, w.resource, r.Fence, "get", counterKey).Int64()
	if errors.Is(err, fence.ErrStale) {
		return
	}
	must(err)
	if w.work(); overstay {
		h.hang()
	}
	r.Value = value + 1
	e := w.journal.add(r)
	err = fence.Do(ctx, w.resource, r.Fence, "set", counterKey, r.Value).Err()
	if e.Kind, e.Entered = refused, now(); !errors.Is(err, fence.ErrStale) {
		must(err)
		e.Kind = written
	}
	e.save()
}

func (w *worker) readOrWrite() {
	rw, try := rwlock.New(w.client, catalog.String()), w.chance(5)
	weight, wait, noWait := uint8(1), rw.RLock, rw.TryRLock
	if w.chance(25) {
		weight, wait, noWait = whole, rw.Lock, rw.TryLock
	}
	if try {
		wait = noWait
	}
	h := w.acquire([]name{catalog}, weight, try, wait)
	if h == nil {
		return
	}
	if w.work(); weight == 1 && w.chance(20) && h.upgrade() {
		weight = whole
		w.work()
	}
	if weight == whole && w.chance(40) {
		h.downgrade()
		w.work()
	}
	h.unlock()
}

func (w *worker) takePermits() {
	sem, try, n := semaphore.New(w.client, pool.String(), permits), w.chance(5), max(1, w.IntN(permits+3)-2)
	h := w.acquire([]name{pool}, uint8(n*whole/permits), try, func(ctx context.Context, opts ...client.LockOption) (*client.Lease, error) {
		if try {
			return sem.TryAcquire(ctx, n, opts...)
		}
		return sem.Acquire(ctx, n, opts...)
	})
	if h != nil {
		time.Sleep(w.upTo(time.Millisecond))
		h.unlock()
	}
}

// transfer takes one to three accounts, in any order.
func (w *worker) transfer() {
	var accounts []name
	var texts []string
	for _, i := range w.Perm(int(private - account))[:1+w.IntN(3)] {
		accounts, texts = append(accounts, account+name(i)), append(texts, (account+name(i)).String())
	}
	try := w.chance(10)
	h := w.acquire(accounts, whole, try, func(ctx context.Context, opts ...client.LockOption) (*client.Lease, error) {
		if try {
			return w.client.TryLockAll(ctx, texts, opts...)
		}
		return w.client.LockAll(ctx, texts, opts...)
	})
	if h != nil {
		w.work()
		h.unlock()
	}
}

// linger holds for long enough to be renewed, or hangs until its lease has run out.
func (w *worker) linger() {
	hang := w.chance(40)
	h := w.acquire([]name{slow}, whole, false, func(ctx context.Context, opts ...client.LockOption) (*client.Lease, error) {
		if hang {
			opts = append(opts, client.WithMaxRenewals(0))
		}
		return w.client.Lock(ctx, slow.String(), opts...)
	})
	if h == nil {
		return
	}
	if hang {
		h.hang()
	}
	for end := now() + w.upTo(3*ttl/2); !hang && now() < end && h.Context().Err() == nil; time.Sleep(20 * time.Millisecond) {
		h.note(false)
	}
	h.unlock()
}

// alone uses a name that nobody else does, so only a ghost can make it busy.
func (w *worker) alone() {
	n := private + name(w.process)
	h := w.acquire([]name{n}, whole, true, func(ctx context.Context, _ ...client.LockOption) (*client.Lease, error) {
		began := now()
		lease, err := w.client.TryLock(ctx, n.String())
		if errors.Is(err, client.ErrBusy) {
			w.complain(n, began, outage, "a ghost holds it")
		}
		return lease, err
	})
	if h != nil {
		h.unlock()
	}
	time.Sleep(w.upTo(10 * time.Millisecond))
}
