//go:build unix

package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/fence"
	"github.com/batonlock/baton/internal/test/history"
	"github.com/batonlock/baton/rwlock"
	"github.com/batonlock/baton/semaphore"
)

const (
	processes = 4

	ttl        = time.Second
	fairWindow = 10 * time.Millisecond
	permits    = 4
	counterKey = "counter"
)

var timeToStop = history.TimeToStop(ttl)

type name = history.Name

const (
	hot name = iota
	counter
	catalog
	pool
	slow
	owned
	cooldown
	seized
	cached
	account               // the first of four
	private = account + 4 // the first of one for each process
)

var names = strings.Fields(`hot counter catalog pool slow owned cooldown seized cached
	account:0 account:1 account:2 account:3 private:0 private:1 private:2 private:3`)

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
	{1, (*worker).dawdle},
	{1, (*worker).handOver},
	{1, (*worker).coolDown},
	{1, (*worker).holdOrSeize},
	{2, (*worker).linger},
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

func (w *worker) complain(n name, since history.Instant, e history.Excuse, format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	w.journal.remark(remark{Complaint: history.Complaint{Process: w.process, Names: []name{n}, From: since, To: now(), Excuse: e, Text: text}})
}

func (w *worker) mutex() {
	try := w.chance(1)
	h := w.acquire([]name{hot}, history.Exclusive, try, func(ctx context.Context, opts ...client.LockOption) (*client.Lease, error) {
		if try {
			return w.client.TryLock(ctx, names[hot], opts...)
		}
		return w.client.Lock(ctx, names[hot], opts...)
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
	inner, err := w.client.TryLock(h.Context(), names[hot], client.WithReentry(2))
	if err == nil {
		if inner.Fence() != h.Fence() && h.Context().Err() == nil {
			w.complain(hot, began, history.Nothing, "re-entry changed the fence from %d to %d", h.Fence(), inner.Fence())
		}
		err = inner.Unlock(context.Background())
	}
	if err != nil && h.Context().Err() == nil {
		w.complain(hot, began, history.Nothing, "re-entry under a live lease: %v", err)
	}
}

// increment never looks at its lease, so only the fence keeps the counter right.
// Now and then it outstays the lease, as a paused holder would.
func (w *worker) increment() {
	overstay := w.IntN(2000) == 0
	h := w.acquire([]name{counter}, history.Exclusive, false, func(ctx context.Context, opts ...client.LockOption) (*client.Lease, error) {
		if overstay {
			opts = append(opts, client.WithMaxHold(20*time.Millisecond))
		}
		return w.client.Lock(ctx, names[counter], opts...)
	})
	if h == nil {
		return
	}
	defer h.unlock()
	ctx, r := context.Background(), history.Record{Kind: history.Writing, Process: w.process, Name: counter, Called: now(), Fence: h.Fence()}
	value, err := fence.Do(ctx, w.resource, r.Fence, "get", counterKey).Int64()
	if errors.Is(err, fence.ErrStale) {
		return
	}
	must(err)
	w.work()
	if overstay {
		h.hang()
	}
	r.Value = value + 1
	e := w.journal.add(r)
	err = fence.Do(ctx, w.resource, r.Fence, "set", counterKey, r.Value).Err()
	if e.Kind, e.Entered = history.Refused, now(); !errors.Is(err, fence.ErrStale) {
		must(err)
		e.Kind = history.Written
	}
	e.save()
}

func (w *worker) readOrWrite() {
	rw, try := rwlock.New(w.client, names[catalog]), w.chance(5)
	shape, wait, noWait := history.Shared, rw.RLock, rw.TryRLock
	if w.chance(25) {
		shape, wait, noWait = history.Exclusive, rw.Lock, rw.TryLock
	}
	if try {
		wait = noWait
	}
	h := w.acquire([]name{catalog}, shape, try, wait)
	if h == nil {
		return
	}
	w.work()
	if shape == history.Shared && w.chance(20) && h.upgrade() {
		shape = history.Exclusive
		w.work()
	}
	if shape == history.Exclusive && w.chance(40) {
		h.downgrade()
		w.work()
	}
	h.unlock()
}

func (w *worker) takePermits() {
	sem, try, n := semaphore.New(w.client, names[pool], permits), w.chance(5), max(1, w.IntN(permits+3)-2)
	h := w.acquire([]name{pool}, history.Permits(n, permits), try, func(ctx context.Context, opts ...client.LockOption) (*client.Lease, error) {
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
		accounts, texts = append(accounts, account+name(i)), append(texts, names[account+name(i)])
	}
	try := w.chance(10)
	h := w.acquire(accounts, history.Exclusive, try, func(ctx context.Context, opts ...client.LockOption) (*client.Lease, error) {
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

// dawdle holds for long enough to be renewed, or hangs until its lease has run out.
func (w *worker) dawdle() {
	hang := w.chance(40)
	h := w.acquire([]name{slow}, history.Exclusive, false, func(ctx context.Context, opts ...client.LockOption) (*client.Lease, error) {
		if hang {
			opts = append(opts, client.WithMaxRenewals(0))
		}
		return w.client.Lock(ctx, names[slow], opts...)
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
	h := w.acquire([]name{n}, history.Exclusive, true, func(ctx context.Context, _ ...client.LockOption) (*client.Lease, error) {
		began := now()
		lease, err := w.client.TryLock(ctx, names[n])
		if errors.Is(err, client.ErrBusy) {
			w.complain(n, began, history.Outage, "a ghost holds it")
		}
		return lease, err
	})
	if h != nil {
		h.unlock()
	}
	time.Sleep(w.upTo(10 * time.Millisecond))
}
