package events

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// maxHot is how many names have series of their own at one time.
	maxHot = 50
	// hotFor is how long a name stays listed after it was last hot. Since no name
	// leaves sooner, at most maxHot names are added in any such time.
	hotFor = time.Hour
)

// hotNames is the list of names that have series of their own.
//
// The nth name on the list needs a heat of n. So passing contention on many
// names fills only the first places, and leaves room for one that is stuck.
type hotNames struct {
	mu     sync.Mutex
	listed map[string]listing
}

type listing struct {
	// bar is the heat that the name needed to be listed, and needs to stay.
	bar   int
	until time.Time
}

// heat is the number of waiters, or the seconds of the oldest wait if that is more.
func heat(a Activity) int { return max(a.Waiting, int(a.OldestWait/time.Second)) }

func (h *hotNames) has(name string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	_, ok := h.listed[name]
	return ok
}

// update brings the list up to date, and returns it.
func (h *hotNames) update(awaited map[string]Activity, now time.Time) []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.listed == nil {
		h.listed = map[string]listing{}
	}
	for name, l := range h.listed {
		if heat(awaited[name]) >= l.bar {
			h.listed[name] = listing{l.bar, now.Add(hotFor)}
		} else if now.After(l.until) {
			delete(h.listed, name)
		}
	}
	for _, name := range h.candidates(awaited) {
		bar := len(h.listed) + 1
		if bar > maxHot || heat(awaited[name]) < bar {
			break
		}
		h.listed[name] = listing{bar, now.Add(hotFor)}
	}
	return slices.Collect(maps.Keys(h.listed))
}

// candidates returns the names that are hot enough for the next place, hottest first.
func (h *hotNames) candidates(awaited map[string]Activity) []string {
	var names []string
	for name, a := range awaited {
		if _, ok := h.listed[name]; !ok && heat(a) > len(h.listed) {
			names = append(names, name)
		}
	}
	slices.SortFunc(names, func(a, b string) int { return cmp.Compare(heat(awaited[b]), heat(awaited[a])) })
	return names
}
