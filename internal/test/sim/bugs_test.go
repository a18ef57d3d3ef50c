package sim

import (
	"testing"
	"time"

	"github.com/batonlock/baton/store"
)

// A bug makes the server break its specification. The zero value is none.
type bug struct {
	// before changes an op on its way in, and after gets it with its reply and as it was sent.
	before func(op *store.Op)
	after  func(op *store.Op, sent store.Op)
	// swallows picks the notices that are never sent.
	swallows func(store.Notice) bool
}

// run has do run ops.
func (b bug) run(ops []*store.Op, do func()) {
	if b.before == nil && b.after == nil {
		do()
		return
	}
	sent := make([]store.Op, len(ops))
	for i, op := range ops {
		sent[i] = *op
		if b.before != nil {
			b.before(op)
		}
	}
	do()
	for i, op := range ops {
		if b.after != nil {
			b.after(op, sent[i])
		}
	}
}

func TestPlantedBugsAreFound(t *testing.T) {
	t.Parallel()
	for name, planted := range map[string]struct {
		property string
		bug
	}{
		"a renewal is confirmed but not stored": {"exclusion", bug{
			before: func(op *store.Op) {
				if op.Kind == store.Renew && op.Known != 0 {
					op.TTL = 0
				}
			},
			after: func(op *store.Op, sent store.Op) { op.Left = max(op.Left, sent.TTL) },
		}},
		"a semaphore has a permit too many": {"exclusion", bug{before: func(op *store.Op) {
			if op.Request != nil && op.Request.Mode == store.Permits {
				op.Request = new(*op.Request)
				op.Request.Size++
			}
		}}},
		"a minimum hold ends at the release": {"exclusion", bug{before: func(op *store.Op) {
			if op.Kind == store.Release {
				op.TTL = 0
			}
		}}},
		"a restore is confirmed but not stored": {"exclusion", bug{
			before: func(op *store.Op) {
				if op.Kind == store.Restore {
					op.Kind = store.Inspect
				}
			},
			after: func(op *store.Op, sent store.Op) {
				if sent.Kind == store.Restore {
					op.Reply = store.Reply{Status: store.Held, Number: sent.Known, Left: sent.TTL}
				}
			},
		}},
		"a try gets an old number": {"fences", bug{after: func(op *store.Op, _ store.Op) {
			if op.Kind == store.Try && op.Status == store.Held {
				op.Number -= time.Minute.Microseconds()
			}
		}}},
		"new waiters go to the front": {"order", bug{before: func(op *store.Op) {
			if op.Kind == store.Acquire {
				op.Since = 1e12 - time.Now().UnixMilli()
			}
		}}},
		"grants are not announced": {"progress", bug{swallows: func(n store.Notice) bool { return n.Kind == store.Granted }}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for seed := uint64(1); seed <= 500; seed++ {
				if v, _ := simulate(t, seed, planted.bug); len(v.Violations[planted.property]) > 0 {
					t.Logf("found by seed %d", seed)
					return
				}
			}
			t.Errorf("no seed found a violation of %s", planted.property)
		})
	}
}
