//go:build unix

package main

import (
	"cmp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
)

const (
	// Each load runs in rounds until a lock has gone from one version to the other
	// so many times. A version that starves, or that gets in only by a timer, does
	// not get there.
	crossings = 60
	round     = 500 * time.Millisecond
	rounds    = 12
)

// loads are the calls that each version repeats.
var loads = []struct {
	name  string
	calls []call
}{
	{"mutex", []call{mutex("m"), mutex("m"), mutex("m")}},
	{"rwlock", []call{writer("rw"), reader("rw"), reader("rw")}},
	{"semaphore", []call{permits("s", 2), permits("s", 1), permits("s", 1)}},
	{"several names", []call{mutex("a", "b"), mutex("c", "b"), mutex("c", "a"), mutex("b")}},
	{"several names and nesting", []call{mutex("a", "b"), mutex("c", "b", "a"), nested("a", "c"), nested("b", "c")}},
}

// visit is a hold, and the version that had it.
type visit struct {
	hold
	version string
}

func TestBothVersionsMakeProgressAndExcludeEachOther(t *testing.T) {
	onEachServer(t, func(t *testing.T, s site) {
		both := []*process{s.start(t, "old"), s.start(t, "new")}
		for _, p := range both {
			p.hold(mutex("warm")).then("unlock").ok()
		}
		for _, load := range loads {
			var visits []visit
			for n := 0; crossed(visits) < crossings; n++ {
				require.Less(t, n, rounds, "%s: only %d hand-overs between the versions", load.name, crossed(visits))
				visits = append(visits, runRound(both, load.calls)...)
				check(t, visits)
			}
			counts := map[string]int{}
			waits := map[string]time.Duration{}
			for _, v := range visits {
				counts[v.version]++
				waits[v.version] = max(waits[v.version], v.From-v.Asked)
			}
			t.Logf("%s: holds %v, hand-overs between the versions %d, longest waits %v", load.name, counts, crossed(visits), waits)
			require.Less(t, max(waits["old"], waits["new"]), promptly, load.name)
		}
	})
}

// runRound returns the holds of one round, in the order of their entry.
func runRound(both []*process, calls []call) (visits []visit) {
	var running []pending
	for _, p := range both {
		running = append(running, p.send(request{Do: "work", Calls: calls, For: round}))
	}
	for _, r := range running {
		for _, h := range r.ok().Holds {
			visits = append(visits, visit{h, r.version})
		}
	}
	slices.SortFunc(visits, func(a, b visit) int { return cmp.Compare(a.From, b.From) })
	return visits
}

// crossed counts the times that a name went from one version to the other, for
// the name that did so most often.
func crossed(visits []visit) (most int) {
	last := map[string]string{}
	counts := map[string]int{}
	for _, v := range visits {
		if version, seen := last[v.Name]; seen && version != v.version {
			counts[v.Name]++
			most = max(most, counts[v.Name])
		}
		last[v.Name] = v.version
	}
	return most
}

// whole is the room in a lock.
const whole = size * 1000

// room is how much of its lock a hold takes.
func (h hold) room() int {
	switch h.Mode {
	case client.Read:
		return 1
	case client.Permits:
		return h.Permits * whole / size
	default:
		return whole
	}
}

// check requires that no lock was ever overfull, and that each fence is above
// those of the earlier holds that it conflicts with.
func check(t *testing.T, visits []visit) {
	inside := map[string][]visit{}
	highest := map[string]map[int]visit{} // by name and room
	for _, v := range visits {
		inside[v.Name] = slices.DeleteFunc(inside[v.Name], func(earlier visit) bool { return earlier.To <= v.From })
		inside[v.Name] = append(inside[v.Name], v)
		taken := 0
		for _, holder := range inside[v.Name] {
			taken += holder.room()
		}
		if taken > whole {
			t.Fatalf("these held at once: %+v", inside[v.Name])
		}

		if highest[v.Name] == nil {
			highest[v.Name] = map[int]visit{}
		}
		for room, earlier := range highest[v.Name] {
			if room+v.room() > whole && v.Fence <= earlier.Fence {
				t.Fatalf("the fence fell from %+v to %+v", earlier, v)
			}
		}
		if v.Fence > highest[v.Name][v.room()].Fence {
			highest[v.Name][v.room()] = v
		}
	}
}
