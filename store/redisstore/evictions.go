package redisstore

import (
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/batonlock/baton/store"
)

const (
	// maxEvictions is how many pauses in a row make waiting pointless.
	maxEvictions = 3
	// evictionMemory is how soon after one pause the next counts as in a row.
	evictionMemory = 10 * time.Second
	// underPolicy precedes the policy in the cause of a pause that may be an eviction.
	underPolicy = " under maxmemory-policy "
)

// evictions counts each group's pauses in a row on a server that can evict. The
// server cannot do that, since it may evict the count too.
type evictions struct {
	mu     sync.Mutex
	groups map[int]evictionRun
}

type evictionRun struct {
	pauses int
	epoch  int64
	ends   time.Time
	policy string
}

// review takes a reply that tells of a pause. It counts a Beat's, and fails a caller
// that would wait for a server which keeps evicting. Holders go on.
func (e *evictions) review(group int, op *store.Op) {
	e.mu.Lock()
	defer e.mu.Unlock()
	now := time.Now()
	run := e.groups[group]
	if now.Sub(run.ends) > evictionMemory {
		run = evictionRun{}
	}
	_, policy, evicted := strings.Cut(op.Cause, underPolicy)
	switch {
	case evicted && op.Epoch > run.epoch:
		e.groups[group] = evictionRun{run.pauses + 1, op.Epoch, now.Add(op.Pause), policy}
	case run.pauses >= maxEvictions && (op.Status == store.Queued || op.Kind == store.Try):
		op.Err = fmt.Errorf("the server keeps evicting locks%s%s: give it more memory, or set noeviction", underPolicy, run.policy)
		op.Final = true
	}
}
