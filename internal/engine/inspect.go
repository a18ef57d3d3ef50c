package engine

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"time"

	"github.com/batonlock/baton/store"
)

// Lock is a name's tickets as the server had them at one moment.
type Lock struct {
	Name             string
	Holders, Waiters []Entry
	// Waiting counts callers, of which several may share a ticket.
	Waiting int
}

// Entry is a ticket, described by the caller that is using it, as far as its note tells.
type Entry struct {
	store.Ticket
	Fence int64
	Place string
	// WaitsFor is a name that the holder has long waited for, if there is one.
	WaitsFor string
	Idle     bool
	note     note
}

func newLock(op *store.Op) Lock {
	lock := Lock{Name: op.Name}
	latest := map[string]note{} // by client
	for _, t := range op.Tickets {
		entry := newEntry(t)
		if t.Number > 0 {
			lock.Holders = append(lock.Holders, entry)
		} else {
			lock.Waiters = append(lock.Waiters, entry)
		}
		if entry.note.serial == "" || t.Kept {
			continue
		}
		if client := t.ID[:store.ClientLen]; entry.note.serial > latest[client].serial {
			latest[client] = entry.note
		}
	}
	lock.Waiting = len(lock.Waiters)
	for _, n := range latest {
		lock.Waiting += n.Extra
	}
	return lock
}

func newEntry(t store.Ticket) Entry {
	entry := Entry{Ticket: t, Fence: t.Number << TurnBits, note: decodeNote(t.Note)}
	entry.Idle = entry.note.Idle && !t.Kept
	if len(entry.note.Callers) == 0 {
		return entry
	}
	c := &entry.note.Callers[0]
	entry.Place = c.Place
	if t.Number == 0 || c.Fence < entry.Fence { // the note is from before its grant
		return entry
	}
	entry.Fence = c.Fence
	entry.Trace = c.Trace
	entry.Age = max(0, t.Age-time.Duration(c.After)*time.Millisecond)
	for _, c := range entry.note.Callers {
		if len(c.Stalls) > 0 && !t.Kept {
			entry.WaitsFor = string(c.Stalls[0].Name)
		}
	}
	return entry
}

// Inspect says who holds and who awaits name.
func (e *Engine) Inspect(ctx context.Context, name string) (Lock, error) {
	if err := CheckName(name); err != nil {
		return Lock{}, Named(name, "", err)
	}
	locks, err := e.inspectAll(ctx, []string{name})
	if err != nil {
		return Lock{}, err
	}
	return locks[0], nil
}

func (e *Engine) inspectAll(ctx context.Context, names []string) ([]Lock, error) {
	ops := make([]*store.Op, len(names))
	for i, name := range names {
		ops[i] = &store.Op{Kind: store.Inspect, Name: name}
	}
	if err := e.do(ctx, ops...); err != nil {
		return nil, err
	}
	locks := make([]Lock, len(ops))
	for i, op := range ops {
		locks[i] = newLock(op)
	}
	return locks, nil
}

// InspectInUse is Inspect that first has the locks that may only linger given back.
func (e *Engine) InspectInUse(ctx context.Context, name string) (Lock, error) {
	for began := time.Now(); ; {
		lock, err := e.Inspect(ctx, name)
		mayIdle := slices.ContainsFunc(lock.Holders, func(h Entry) bool {
			return store.FlagsOf(h.ID)&store.Lingers != 0 && !h.Kept && !h.note.Recalled
		})
		waited := time.Since(began)
		if err != nil || !mayIdle || waited > recallPatience {
			return lock, err
		}
		if err := cmp.Or(e.recall(ctx, name), sleep(ctx, recallPause(waited))); err != nil {
			return Lock{}, err
		}
	}
}

// recall has the server ask the lingering holders of name for it, by a try that is
// released in the same batch if it succeeds.
func (e *Engine) recall(ctx context.Context, name string) error {
	p := &party{engine: e, ask: ask{flags: store.Beats}}
	e.mu.Lock()
	id := p.newTicketID()
	e.mu.Unlock()
	request := &store.Request{Mode: store.Vacant, Weight: 1, Info: store.Info{Host: e.host, PID: e.pid}}
	return e.do(ctx,
		&store.Op{Kind: store.Try, Name: name, Ticket: id, TTL: time.Second, Request: request},
		&store.Op{Kind: store.Release, Name: name, Ticket: id})
}

// List yields each lock in use whose name match accepts, once and in no order.
func (e *Engine) List(ctx context.Context, match func(name string) bool) iter.Seq2[Lock, error] {
	return func(yield func(Lock, error) bool) {
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		seen := map[string]bool{}
		for names, err := range e.scan(ctx) {
			names = slices.DeleteFunc(names, func(name string) bool {
				if seen[name] || match != nil && !match(name) {
					return true
				}
				seen[name] = true
				return false
			})
			var locks []Lock
			if err == nil {
				locks, err = e.inspectAll(ctx, names)
			}
			if err != nil {
				yield(Lock{}, err)
				return
			}
			for _, lock := range locks {
				if len(lock.Holders)+len(lock.Waiters) > 0 && !yield(lock, nil) {
					return
				}
			}
		}
	}
}

// scan yields pages of names, and last an error if there is one. The store's scan has
// a goroutine of its own until ctx ends, since a driver may ignore ctx.
func (e *Engine) scan(ctx context.Context) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		pages := make(chan []string)
		ended := make(chan error, 1)
		go func() {
			ended <- e.session.Scan(ctx, func(names []string) bool {
				select {
				case pages <- names:
					return true
				case <-ctx.Done():
					return false
				}
			})
		}()
		for {
			select {
			case names := <-pages:
				if !yield(names, nil) {
					return
				}
			case err := <-ended:
				yield(nil, cmp.Or(err, ctx.Err()))
				return
			case <-ctx.Done():
				yield(nil, ctx.Err())
				return
			}
		}
	}
}
