package engine

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/batonlock/baton/store"
)

// graph is the locks that some stalls lead to, and the stalls of their holders.
type graph struct {
	locks  map[string]*Lock
	stalls map[string]*stall // by id
	// stuck has the ids of the stalls that nothing but each other could end.
	stuck map[string]bool
}

// readGraph follows stalls from lock to lock.
func (e *Engine) readGraph(from []*stall) (*graph, error) {
	g := &graph{locks: map[string]*Lock{}, stalls: map[string]*stall{}}
	for len(from) > 0 {
		var names []string
		for _, s := range from {
			g.stalls[s.ID] = s
			name := string(s.Name)
			if _, known := g.locks[name]; !known && CheckName(name) == nil && len(g.locks) < maxSearched {
				g.locks[name] = nil
				names = append(names, name)
			}
		}
		locks, err := e.inspectAll(e.background, names)
		if err != nil {
			return nil, err
		}
		from = nil
		for i := range locks {
			g.locks[locks[i].Name] = &locks[i]
			for _, holder := range locks[i].Holders {
				from = append(from, holder.stalls()...)
			}
		}
	}
	g.reduce()
	return g, nil
}

func (h *Entry) stalls() (stalls []*stall) {
	if h.Kept {
		return nil
	}
	for _, c := range h.note.Callers {
		for i := range c.Stalls {
			stalls = append(stalls, &c.Stalls[i])
		}
	}
	return stalls
}

// reduce finds the stuck stalls. It supposes that every holder that is not stalled
// will unlock, ends the stalls that this lets in, and repeats.
func (g *graph) reduce() {
	g.stuck = map[string]bool{}
	for id := range g.stalls {
		g.stuck[id] = true
	}
	for changed := true; changed; {
		changed = false
		blocked := map[string]map[string]bool{} // by name and ticket
		for id := range g.stuck {
			s := g.stalls[id]
			name := string(s.Name)
			if blocked[name] == nil {
				blocked[name] = g.blockedTickets(g.locks[name])
			}
			if len(s.Tickets) == 0 || slices.ContainsFunc(s.Tickets, func(t string) bool { return !blocked[name][t] }) {
				delete(g.stuck, id)
				changed = true
			}
		}
	}
}

// stuckStalls returns the stalls that keep the holder from ever unlocking.
func (g *graph) stuckStalls(holder *Entry) []*stall {
	return slices.DeleteFunc(holder.stalls(), func(s *stall) bool { return !g.stuck[s.ID] })
}

// blockedTickets returns the tickets on which no caller can get a turn while the stuck
// holders stay: those holders, the first waiter that does not fit beside them, and all
// that wait behind it.
func (g *graph) blockedTickets(lock *Lock) map[string]bool {
	blocked := map[string]bool{}
	if lock == nil {
		return blocked
	}
	var staying []*Entry
	for i := range lock.Holders {
		if h := &lock.Holders[i]; len(g.stuckStalls(h)) > 0 {
			staying = append(staying, h)
			blocked[h.ID] = h.Mode == store.Exclusive || h.Mode == store.Permits
		}
	}
	behind := false
	for i := range lock.Waiters {
		w := &lock.Waiters[i]
		behind = behind || !fitsBeside(w, staying)
		blocked[w.ID] = behind
	}
	return blocked
}

func fitsBeside(w *Entry, holders []*Entry) bool {
	used, size := w.Weight, w.Size
	counted := map[int64]bool{}
	for _, h := range holders {
		if h.Mode != w.Mode || h.Mode == store.Exclusive {
			return false
		}
		if !counted[h.Number] {
			counted[h.Number] = true
			used += h.Weight
			size = min(size, h.Size)
		}
	}
	return w.Mode != store.Permits || used <= size
}

// cycle is what a search found for one stall.
type cycle struct {
	// involved says that the stall is in one. The rest is set only if it should fail.
	involved  bool
	key, text string
}

// step is how a search reached a stall: through holder, which keeps the stall from waiting.
type step struct {
	from   *stall
	holder *Entry
}

// reach returns the stuck stalls that s waits for, at any remove, by their shortest paths.
func (g *graph) reach(s *stall) map[string]step {
	reached := map[string]step{}
	for next := []*stall{s}; len(next) > 0; next = next[1:] {
		holders := g.locks[string(next[0].Name)].Holders
		for i := range holders {
			for _, to := range g.stuckStalls(&holders[i]) {
				if _, seen := reached[to.ID]; !seen {
					reached[to.ID] = step{from: next[0], holder: &holders[i]}
					next = append(next, to)
				}
			}
		}
	}
	return reached
}

// cycleToBreakAt returns the cycle through the stall id. It should fail if it is the
// newest of all that wait for each other with it, on which every client agrees.
func (g *graph) cycleToBreakAt(id string) cycle {
	if !g.stuck[id] {
		return cycle{}
	}
	own := g.stalls[id]
	reached := g.reach(own)
	if _, returns := reached[id]; !returns {
		return cycle{}
	}
	for otherID := range reached {
		other := g.stalls[otherID]
		if cmp.Or(cmp.Compare(other.Since, own.Since), cmp.Compare(other.ID, own.ID)) <= 0 {
			continue
		}
		if _, mutual := g.reach(other)[id]; mutual {
			return cycle{involved: true}
		}
	}
	var ids, parts []string
	for at := id; len(ids) == 0 || at != id; at = reached[at].from.ID {
		step := reached[at]
		holder := "this caller"
		if at != id {
			holder = fmt.Sprintf("%q pid %d, which", step.holder.Host, step.holder.PID)
		}
		ids = append(ids, at)
		parts = append(parts, fmt.Sprintf("waits for %.100q, taken at %q by %s", step.from.Name, step.holder.Place, holder))
	}
	slices.Reverse(parts)
	return cycle{involved: true, key: strings.Join(ids, " "), text: "it " + strings.Join(parts, " ")}
}
