package contract

import (
	"slices"

	"github.com/batonlock/baton/client"
)

const modelSize = 3 // of every semaphore

// request is one call in the model. It takes its names one by one, in order.
type request struct {
	id      string
	mode    client.Mode
	permits int
	names   []string
	// rank orders it in every queue: lower ones came earlier.
	rank int
	// has is how many of its names it holds.
	has int
}

func (r *request) granted() bool { return r.has == len(r.names) }

func conflict(a, b client.Mode) bool { return a != b || a == client.Exclusive }

// model is the locks as a plain in-memory queue for each name.
type model struct {
	holders, waiters map[string][]*request
}

func (m *model) fits(name string, r *request) bool {
	used := r.permits
	for _, h := range m.holders[name] {
		if used += h.permits; conflict(h.mode, r.mode) {
			return false
		}
	}
	return used <= modelSize
}

// free reports whether r would get all its names without waiting.
func (m *model) free(r *request) bool {
	return !slices.ContainsFunc(r.names, func(name string) bool { return len(m.waiters[name]) > 0 || !m.fits(name, r) })
}

// ask queues r for its next name, if it has one.
func (m *model) ask(r *request) {
	if !r.granted() {
		name := r.names[r.has]
		place := len(m.waiters[name])
		for place > 0 && m.waiters[name][place-1].rank > r.rank {
			place--
		}
		m.waiters[name] = slices.Insert(m.waiters[name], place, r)
		m.promote(name)
	}
}

func (m *model) promote(name string) {
	for len(m.waiters[name]) > 0 && m.fits(name, m.waiters[name][0]) {
		r := m.waiters[name][0]
		m.waiters[name], m.holders[name] = m.waiters[name][1:], append(m.holders[name], r)
		r.has++
		m.ask(r)
	}
}

// leave takes r out, whether it holds or waits.
func (m *model) leave(r *request) {
	is := func(other *request) bool { return other == r }
	for _, name := range r.names {
		m.holders[name], m.waiters[name] = slices.DeleteFunc(m.holders[name], is), slices.DeleteFunc(m.waiters[name], is)
	}
	for _, name := range r.names {
		m.promote(name)
	}
}
