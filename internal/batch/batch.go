// Package batch sends items in batches: a lone item goes out at once, and items
// that arrive together, or while several senders are busy, go out together.
package batch

import (
	"runtime"
	"sync"
	"time"
)

const (
	// maxSenders bounds the batches in flight to one shard. Several are needed to
	// fill a slow link, and to get past a stalled connection.
	maxSenders = 8
	// spareSenders may send urgent items while all the others are busy.
	spareSenders = 2
	// While eagerSenders are busy, items wait up to maxDelay for one of them. More and
	// smaller batches would cost both ends more time than they save.
	eagerSenders = 4
	maxDelay     = time.Millisecond
	maxItems     = 1024
)

// Batcher keeps a queue for each shard, so a stalled one delays no other.
type Batcher[T any] struct {
	route func(T) (shard string, urgent bool)
	send  func([]T)
	// summons hands a shard to a parked sender. Senders are kept because a new
	// goroutine would first have to grow its stack.
	summons chan *shard[T]
	closed  chan struct{}

	mu     sync.Mutex
	shards map[string]*shard[T]
}

// shard is guarded by the Batcher's mutex.
type shard[T any] struct {
	urgent, pending []T // the urgent go first
	senders         int
	summoned        bool // a sender is on its way to take pending
	crowded         bool // the last batch had company
	// delay ends the wait for a busy sender, and is running if delayed is set.
	delay   *time.Timer
	delayed bool
}

// New returns a Batcher that calls send, which must not keep the slice. Urgent items go
// out ahead of the others of their shard.
func New[T any](route func(T) (shard string, urgent bool), send func([]T)) *Batcher[T] {
	return &Batcher[T]{
		route: route, send: send,
		summons: make(chan *shard[T]), closed: make(chan struct{}), shards: map[string]*shard[T]{},
	}
}

// Add queues items without blocking. It still works after Close.
func (b *Batcher[T]) Add(items []T) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, item := range items {
		name, urgent := b.route(item)
		s := b.shard(name)
		if urgent {
			s.urgent = append(s.urgent, item)
		} else {
			s.pending = append(s.pending, item)
		}
		b.summon(s)
	}
}

// Close lets each sender end when it has nothing to send.
func (b *Batcher[T]) Close() { close(b.closed) }

func (b *Batcher[T]) shard(name string) *shard[T] {
	s := b.shards[name]
	if s == nil {
		s = &shard[T]{}
		b.shards[name] = s
	}
	return s
}

// hasWorkFor reports whether the last of so many senders may take anything.
func (s *shard[T]) hasWorkFor(senders int) bool {
	return len(s.pending) > 0 && senders <= maxSenders || len(s.urgent) > 0 && senders <= maxSenders+spareSenders
}

// take moves up to maxItems from the front of a queue to items.
func take[T any](items []T, queue *[]T) []T {
	n := min(len(*queue), maxItems-len(items))
	items = append(items, (*queue)[:n]...)
	clear((*queue)[:n])
	if n == len(*queue) {
		*queue = (*queue)[:0]
	} else {
		*queue = (*queue)[n:]
	}
	return items
}

func (s *shard[T]) needsSender() bool { return !s.summoned && s.hasWorkFor(s.senders+1) }

// summon sees to it that a sender comes for what waits in s.
func (b *Batcher[T]) summon(s *shard[T]) {
	switch {
	case !s.needsSender():
	case s.senders < eagerSenders:
		b.addSender(s)
	case s.delay == nil:
		s.delayed = true
		s.delay = time.AfterFunc(maxDelay, func() { b.endDelay(s) })
	case !s.delayed:
		s.delayed = true
		s.delay.Reset(maxDelay)
	}
}

func (b *Batcher[T]) endDelay(s *shard[T]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	s.delayed = false
	if s.needsSender() {
		b.addSender(s)
	}
}

func (b *Batcher[T]) addSender(s *shard[T]) {
	s.summoned = true
	s.senders++
	select {
	case b.summons <- s:
	default:
		go b.sender(s)
	}
}

func (b *Batcher[T]) sender(s *shard[T]) {
	var items []T
	for {
		items = b.drain(s, items)
		select {
		case s = <-b.summons:
		case <-b.closed:
			return
		}
	}
}

// drain sends batches until s is empty or another sender is on its way.
func (b *Batcher[T]) drain(s *shard[T], items []T) []T {
	b.mu.Lock()
	defer b.mu.Unlock()
	for {
		if s.crowded || s.senders > 1 {
			// Callers that are ready to run are about to add their items.
			b.mu.Unlock()
			runtime.Gosched()
			b.mu.Lock()
		}
		items = take(items[:0], &s.urgent)
		if s.senders <= maxSenders || len(items) == 0 {
			items = take(items, &s.pending)
		}
		s.summoned = false
		s.crowded = len(items) > 1
		if s.delayed {
			s.delayed = false
			s.delay.Stop()
		}
		b.summon(s)
		b.mu.Unlock()
		b.send(items)
		clear(items)
		b.mu.Lock()
		if s.summoned || !s.hasWorkFor(s.senders) {
			s.senders--
			return items
		}
		s.summoned = true
	}
}
