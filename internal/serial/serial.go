// Package serial handles items in order, away from the goroutines that push
// them, on a goroutine that exists only while there are any.
package serial

import (
	"context"
	"sync"
)

// Queue is a first-in, first-out queue with one consumer.
type Queue[T any] struct {
	handle func(T)
	limit  int
	report func(dropped int)

	mu      sync.Mutex
	items   []T
	backlog int // items pushed and not yet handled
	dropped int
	idle    chan struct{} // closed when the goroutine ends; nil while there is none
}

// New returns a queue that gives each item to handle. With a positive limit it
// drops the items past that backlog, and tells report how many.
func New[T any](handle func(T), limit int, report func(dropped int)) *Queue[T] {
	return &Queue[T]{handle: handle, limit: limit, report: report}
}

// Push never blocks. It reports whether there was room.
func (q *Queue[T]) Push(item T) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.limit > 0 && q.backlog >= q.limit {
		q.dropped++
		return false
	}
	q.items = append(q.items, item)
	q.backlog++
	if q.idle == nil {
		q.idle = make(chan struct{})
		go q.run(nil)
	}
	return true
}

// Wait returns when the queue is empty or ctx ends.
func (q *Queue[T]) Wait(ctx context.Context) {
	q.mu.Lock()
	idle := q.idle
	q.mu.Unlock()
	if idle != nil {
		select {
		case <-idle:
		case <-ctx.Done():
		}
	}
}

func (q *Queue[T]) run(items []T) {
	finished := false
	defer func() {
		// A handler called runtime.Goexit, as a failed test assertion does.
		if !finished {
			go q.run(items)
		}
	}()
	for {
		var none T
		q.mu.Lock()
		dropped := 0
		if len(items) == 0 {
			items, q.items = q.items, nil
			dropped, q.dropped = q.dropped, 0
		}
		if len(items) == 0 && dropped == 0 {
			close(q.idle)
			q.idle = nil
			finished = true
			q.mu.Unlock()
			return
		}
		if dropped > 0 {
			q.mu.Unlock()
			q.report(dropped)
			continue
		}
		item := items[0]
		items[0] = none
		items = items[1:]
		q.backlog--
		q.mu.Unlock()
		q.handle(item)
	}
}
