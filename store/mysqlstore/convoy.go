package mysqlstore

import (
	"context"
	"sync"
	"time"

	"github.com/batonlock/baton/store"
)

// maxTurnWait bounds a convoy's wait for the one ahead, which may be on a stalled connection.
const maxTurnWait = 500 * time.Millisecond

// convoys runs the ops on long queues one batch at a time, merging the calls that
// come meanwhile. Side by side, each would read and write the whole queue, and all
// but one for nothing.
type convoys struct {
	run  func(context.Context, []*store.Op)
	turn chan struct{} // full while a convoy runs

	mu      sync.Mutex
	forming *convoy
}

// convoy's ops and callers are guarded by convoys.mu. It has copies of the ops, so
// that a caller can leave early, and is cancelled when all have left.
type convoy struct {
	ops     []*store.Op
	callers int
	cancel  context.CancelFunc
	done    chan struct{}
}

func (cs *convoys) do(ctx context.Context, ops []*store.Op) {
	copies := make([]store.Op, len(ops))
	cs.mu.Lock()
	if cs.forming == nil {
		shared, cancel := context.WithCancel(context.WithoutCancel(ctx))
		cs.forming = &convoy{cancel: cancel, done: make(chan struct{})}
		go cs.drive(shared, cs.forming)
	}
	c := cs.forming
	c.callers++
	for i, op := range ops {
		copies[i], c.ops = *op, append(c.ops, &copies[i])
	}
	cs.mu.Unlock()
	defer cs.leave(c)

	select {
	case <-c.done:
		for i, op := range ops {
			op.Reply, op.Err, op.Final = copies[i].Reply, copies[i].Err, copies[i].Final
		}
	case <-ctx.Done():
		for _, op := range ops {
			fail(op, ctx.Err())
		}
	}
}

func (cs *convoys) leave(c *convoy) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if c.callers--; c.callers == 0 {
		cs.seal(c)
		c.cancel()
	}
}

// seal lets nobody else join c. The caller holds mu.
func (cs *convoys) seal(c *convoy) {
	if cs.forming == c {
		cs.forming = nil
	}
}

func (cs *convoys) drive(ctx context.Context, c *convoy) {
	defer close(c.done)
	select {
	case cs.turn <- struct{}{}:
		defer func() { <-cs.turn }()
	case <-time.After(maxTurnWait):
	case <-ctx.Done():
		return
	}
	cs.mu.Lock()
	cs.seal(c)
	cs.mu.Unlock()
	cs.run(ctx, c.ops)
}
