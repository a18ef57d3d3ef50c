package engine

import (
	"cmp"
	"container/heap"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/batonlock/baton/store"
)

// line is this client's parties on one name, oldest first. Only its first queued
// ticket asks the server, so a line costs the same however many callers wait.
type line struct {
	engine     *Engine
	name       string
	head, tail *party
	// waiting and seated count its holds, and pending its tickets that are not yet granted.
	waiting, seated, pending int
	// placed counts the pending tickets that take one of the store's places.
	placed int
	// pauseEnd is when the last pause that the server told it of ends.
	pauseEnd time.Time
	// paused says that the server has yet to tell what came of that pause.
	paused bool
	// lasting says that it has seen a heartbeat.
	lasting bool
	// crowd is nil until a caller has had to wait.
	*crowd
}

// crowd is the part of a line that only waiters need.
type crowd struct {
	queued queuedTickets
	// passed are the tickets that were first until an older one queued, the last at
	// passedAt. They may have been granted before that, so checks ask about them once more.
	passed   []*ticket
	passedAt time.Time
	// backlog is the parties that wait here for one of the store's places.
	backlog []*party
	poll    wakeup
	// watched is when the line's watch last took effect.
	watched time.Time
	// checked is when a ticket last asked, and swept when they all did.
	checked, swept time.Time
	// counted is the ticket whose note has the line's latest count of callers, and
	// extra that count. See note.Extra.
	counted *ticket
	extra   int
	// everExtra says that some note may have a count that is not 0.
	everExtra bool
}

func (l *line) gather() *crowd {
	if l.crowd == nil {
		l.crowd = new(crowd)
	}
	return l.crowd
}

// parties may be ranged over while the current party leaves.
func (l *line) parties(yield func(*party) bool) {
	for p := l.head; p != nil; {
		next := p.next
		if !yield(p) {
			return
		}
		p = next
	}
}

func (e *Engine) addToLine(name string, p *party) {
	l := e.lines[name]
	if l == nil {
		l = &line{engine: e, name: name, head: p}
		e.lines[name] = l
	} else {
		l.tail.next = p
	}
	p.line = l
	p.prev = l.tail
	l.tail = p
}

func (l *line) remove(p *party) {
	if p.prev == nil {
		l.head = p.next
	} else {
		p.prev.next = p.next
	}
	if p.next == nil {
		l.tail = p.prev
	} else {
		p.next.prev = p.prev
	}
	p.prev, p.next = nil, nil
	if l.head == nil {
		delete(l.engine.lines, l.name)
	}
}

// first returns the queued ticket that is next in turn, or nil.
func (l *line) first() *ticket {
	if l.crowd == nil || len(l.queued) == 0 {
		return nil
	}
	return l.queued[0]
}

// Awaits reports whether the client has a place in the queue for name.
func (e *Engine) Awaits(name string) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	l := e.lines[name]
	return l != nil && l.first() != nil
}

func (l *line) enqueue(t *ticket) {
	was := l.first()
	heap.Push(&l.gather().queued, t)
	if was != nil && t == l.first() {
		l.passed = append(without(l.passed, was), was)
		l.passedAt = t.since
	}
	if len(l.queued) == 1 {
		l.checked = time.Time{}
		l.engine.session.Watch(l.name)
	}
}

func (l *line) dequeue(t *ticket) {
	e := l.engine
	wasFirst := t.place == 0
	heap.Remove(&l.queued, int(t.place))
	l.passed = without(l.passed, t)
	if wasFirst {
		l.poll.tries = 0
	}
	switch {
	case len(l.queued) == 0:
		e.session.Unwatch(l.name)
		l.poll.clear(e)
	case t.state == granted && t.mode == store.Exclusive: // the line is checked at its release
	case wasFirst && !e.link.up:
		l.poll.backOff(e, l)
	}
}

// Ring asks where the first ticket stands.
func (l *line) Ring(now time.Time) {
	l.engine.mu.Lock()
	defer l.engine.mu.Unlock()
	l.poll.rang()
	l.check(now)
}

// check asks where the line stands. That also makes the server apply its rule.
func (l *line) check(now time.Time) {
	if l.first() == nil {
		return
	}
	l.checked = now
	contenders := l.contenders()
	for _, t := range contenders {
		t.ask(now)
	}
	for _, t := range l.passed {
		if !slices.Contains(contenders, t) {
			t.ask(now)
		}
	}
}

// contenders returns the tickets that may be this client's first on the server, which
// is nearly always only the first in the heap. But batches can pass each other within
// a millisecond, and an Acquire that was resent may have queued at either attempt.
func (l *line) contenders() []*ticket {
	const most = 8
	// The server keeps the order of a batch's tickets, if they have the same flags.
	type run struct {
		batch uint32
		id    string
	}
	first := l.first()
	if first.latestRank < l.queued.rankAt(1) && first.latestRank < l.queued.rankAt(2) {
		return l.queued[:1]
	}
	heads := map[run]*ticket{}
	var visit func(i int)
	visit = func(i int) {
		if i > 0 && l.queued.rankAt(i) > first.latestRank {
			return
		}
		t := l.queued[i]
		r := run{t.batch, t.id[:store.ClientLen+2]}
		if t.batch == 0 {
			r.id = t.id
		}
		if head := heads[r]; head == nil || compareTickets(t, head) < 0 {
			heads[r] = t
		}
		visit(2*i + 1)
		visit(2*i + 2)
	}
	visit(0)
	return slices.SortedFunc(maps.Values(heads), compareTickets)[:min(len(heads), most)]
}

// checkNext follows a grant that no notice told of: there may be more of them.
func (l *line) checkNext(now time.Time) {
	const few = 3
	if l.crowd == nil {
		return
	}
	for _, t := range l.queued[:min(few, len(l.queued))] {
		if t.unanswered == 0 {
			t.ask(now)
		}
	}
}

// checkAll follows the loss of a queued ticket: the others have likely gone with it.
func (l *line) checkAll(now time.Time) {
	if l.crowd == nil {
		return
	}
	if now.Sub(l.swept) < store.WaitTTL {
		l.checkNext(now)
		return
	}
	l.swept = now
	for _, t := range l.queued {
		if t.unanswered == 0 {
			t.ask(now)
		}
	}
}

// planCheck sets the next check after a reply that says the line still waits.
func (l *line) planCheck(reply *store.Reply, sent time.Time) {
	e := l.engine
	if reply.Wake > 0 {
		l.poll.by(e, l, sent.Add(reply.Wake))
	}
	if reply.Pause > 0 {
		l.poll.by(e, l, time.Now().Add(reply.Pause+time.Millisecond))
	}
	switch {
	case e.link.up:
	case reply.Far:
		l.poll.by(e, l, sent.Add(store.Heartbeat))
	default:
		l.poll.backOff(e, l)
	}
}

// full reports whether p must wait for one of the store's places. There are enough
// that the line keeps a ticket ahead of later callers while the next are on their way.
func (l *line) full(p *party) bool {
	places := l.engine.places
	if places == 0 || p.kind != store.Acquire || !p.takesPlaces() || p.ticketed {
		return false
	}
	// The backlog waits for a holder's release, with which its next ticket shares a write.
	if p.heldBack && l.placed > 0 && l.head.Mode == store.Exclusive && l.head.granted() != nil {
		places--
	}
	return l.placed >= places+p.Size/p.Weight || l.crowd != nil && len(l.backlog) > 0 && l.backlog[0] != p
}

// takesPlaces reports whether p's tickets count against the store's places. Those of
// readers and owners never wait for one, so they may be behind the backlog in rank.
func (p *party) takesPlaces() bool { return !p.together() && p.Owner == "" }

// countPending adds n to the tickets of p that are not yet granted.
func (l *line) countPending(p *party, n int) {
	l.pending += n
	if p.takesPlaces() {
		l.placed += n
	}
}

// holdBack puts p in the backlog.
func (l *line) holdBack(p *party) {
	if p.heldBack {
		return
	}
	p.heldBack = true
	l.gather()
	l.backlog = append(l.backlog, p)
	if len(l.queued) > 0 {
		p.queue(blocker{trace: l.queued[0].party.behind.trace, ahead: l.waiting})
	}
}

// fillPlaces issues tickets to the backlog while there are places.
func (l *line) fillPlaces(now time.Time) {
	for l.crowd != nil && len(l.backlog) > 0 {
		p := l.backlog[0]
		if !p.done && l.full(p) {
			return
		}
		if !p.done {
			if p.rank == 0 {
				p.rank = l.engine.serverTime(l.name, p.since, now)
			}
			p.issue(now)
		}
		l.backlog[0] = nil
		l.backlog = l.backlog[1:]
	}
}

// queuedTickets is a heap, in the order in which the server will grant them.
type queuedTickets []*ticket

func (q queuedTickets) Len() int { return len(q) }

func (q queuedTickets) Less(i, j int) bool { return compareTickets(q[i], q[j]) < 0 }

// compareTickets orders by rank, and then by serial.
func compareTickets(a, b *ticket) int {
	return cmp.Or(
		cmp.Compare(a.earliestRank, b.earliestRank),
		cmp.Compare(a.latestRank, b.latestRank),
		strings.Compare(a.id[store.ClientLen+2:], b.id[store.ClientLen+2:]))
}

// rankAt returns the rank of q[i], or one after all others if there is none.
func (q queuedTickets) rankAt(i int) int64 {
	if i >= len(q) {
		return math.MaxInt64
	}
	return q[i].earliestRank
}

func (q queuedTickets) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].place, q[j].place = int32(i), int32(j)
}

func (q *queuedTickets) Push(x any) {
	t := x.(*ticket)
	t.place = int32(len(*q))
	*q = append(*q, t)
}

func (q *queuedTickets) Pop() any {
	last := len(*q) - 1
	t := (*q)[last]
	(*q)[last] = nil
	*q = (*q)[:last]
	return t
}
