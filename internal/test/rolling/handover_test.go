//go:build unix

package main

import (
	"crypto/rand"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/store"
)

const (
	// sleep is longer than the server keeps a waiter that it does not hear from.
	sleep = store.WaitTTL + 1300*time.Millisecond
	// promptly bounds a hand-over. It allows for one pause of a new server.
	promptly = store.RecoveryPause + 3*time.Second
)

// conflicts pairs each way to hold a lock with a call that must wait for it.
var conflicts = []struct{ holder, waiter call }{
	{mutex("mutex"), mutex("mutex")},
	{reader("read"), writer("read")},
	{writer("write"), reader("write")},
	{permits("permits", 2), permits("permits", 2)},
	{mutex("all:a", "all:b"), mutex("all:a")},
	{mutex("one:a"), mutex("one:a", "one:b")},
	{mutex("both:a", "both:b"), mutex("both:a", "both:b")},
}

func TestAWaiterThatSleptBehindTheOtherVersionGetsInAndStaysIn(t *testing.T) {
	t.Parallel()
	bothWays(t, func(t *testing.T, s site, first, second string) {
		var holders, waiters []pending
		a := s.start(t, first)
		for _, c := range conflicts {
			holders = append(holders, a.hold(c.holder))
		}
		b := s.start(t, second)
		for _, c := range conflicts {
			b.busy(c.waiter)
			waiters = append(waiters, b.queue(1, c.waiter))
		}
		time.Sleep(sleep)
		for i, c := range conflicts {
			for _, p := range []*process{a, b} {
				info := p.inspect(c.holder.Names[0])
				require.Len(t, info.Holders, 1, "%s inspects %s", p.version, info.Name)
				assert.Equal(t, a.PID(), info.Holders[0].PID)
				assert.Equal(t, holders[i].ok().Fence, info.Holders[0].Fence)
				if assert.Len(t, info.Waiters, 1, "%s inspects %s", p.version, info.Name) {
					assert.Equal(t, b.PID(), info.Waiters[0].PID)
				}
			}
			require.False(t, waiters[i].answered(), "%v has not waited", waiters[i])
		}

		var longest time.Duration
		for i, holder := range holders {
			holder.then("unlock").ok()
			began := time.Now()
			assert.Greater(t, waiters[i].ok().Fence, holder.ok().Fence, "%v", waiters[i])
			longest = max(longest, time.Since(began))
		}
		t.Log("the longest hand-over took", longest)
		assert.Less(t, longest, promptly)

		// The other version's grant may have been a short one.
		time.Sleep(sleep)
		for i, c := range conflicts {
			a.busy(c.holder)
			waiters[i].then("unlock").ok()
		}
	})
}

func TestWaitersOfBothVersionsKeepTheirOrder(t *testing.T) {
	t.Parallel()
	bothWays(t, func(t *testing.T, s site, first, second string) {
		both := []*process{s.start(t, first), s.start(t, second)}
		line := []pending{both[0].hold(mutex("x"))}
		for nth := 1; nth <= 4; nth++ {
			c := mutex("x")
			c.Label = rand.Text() // so that it shares no place with another
			line = append(line, both[nth%2].queue(nth, c))
		}
		time.Sleep(sleep)
		var fences []int64
		for _, next := range line {
			fences = append(fences, next.ok().Fence)
			next.then("unlock").ok()
		}
		assert.IsIncreasing(t, fences)
	})
}

func TestReadersAndPermitsOfBothVersionsShare(t *testing.T) {
	t.Parallel()
	bothWays(t, func(t *testing.T, s site, first, second string) {
		a := s.start(t, first)
		b := s.start(t, second)
		a.hold(permits("permits", 2))
		b.hold(permits("permits", 1))
		a.busy(permits("permits", 1))
		b.busy(permits("permits", 1))

		written := a.hold(writer("rw"))
		read := b.queue(1, reader("rw"))
		written.then("downgrade").ok()
		read.then("upgrade").fails(client.ErrBusy)
		written.then("unlock").ok()
		assert.Greater(t, read.then("upgrade").ok().Fence, read.ok().Fence)
		a.busy(reader("rw"))
	})
}

func TestAForcedReleaseCrossesVersions(t *testing.T) {
	t.Parallel()
	bothWays(t, func(t *testing.T, s site, first, second string) {
		a := s.start(t, first)
		b := s.start(t, second)
		lost := func(holder, successor pending) {
			assert.Greater(t, successor.ok().Fence, holder.ok().Fence, "%v", successor)
			if s.DSN != "" {
				holder.then("renew").fails(client.ErrLost) // MySQL tells only those who ask
			}
			holder.then("await the end").fails(client.ErrLost)
			holder.then("unlock").fails(client.ErrNotHeld)
		}
		// The waiter is of each version in turn.
		for _, p := range []*process{a, b} {
			holder := a.hold(mutex("force"))
			waiter := p.queue(1, mutex("force"))
			b.send(request{Do: "force", Name: "force"}).ok()
			lost(holder, waiter)
			waiter.then("unlock").ok()

			holder = a.hold(reader("if"))
			waiter = p.queue(1, writer("if"))
			b.send(request{Do: "force if", Name: "if", Fence: holder.ok().Fence / 2}).fails(client.ErrNotHeld)
			b.send(request{Do: "force if", Name: "if", Fence: holder.ok().Fence}).ok()
			lost(holder, waiter)
			waiter.then("unlock").ok()
		}
		holder := a.hold(mutex("seize"))
		lost(holder, b.send(request{Do: "transact", Call: call{Names: []string{"seize"}, Force: true}}))
	})
}

func TestAKilledProcessDoesNotStrandTheOtherVersion(t *testing.T) {
	t.Parallel()
	bothWays(t, func(t *testing.T, s site, first, second string) {
		a := s.start(t, first)
		b := s.start(t, second)
		dead := a.hold(call{Names: []string{"held"}, TTL: 3 * time.Second})
		heir := b.queue(1, mutex("held"))
		holder := b.hold(mutex("awaited"))
		doomed := mutex("awaited")
		if first == "new" && s.DSN == "" {
			// The old script cannot tell that a sleeping waiter has died, and grants it its whole TTL.
			doomed.TTL = 3 * time.Second
		}
		a.queue(1, doomed)
		waiter := b.queue(2, mutex("awaited"))
		a.Kill()

		assert.Greater(t, heir.ok().Fence, dead.ok().Fence)
		holder.then("unlock").ok()
		assert.Greater(t, waiter.ok().Fence, holder.ok().Fence)
	})
}

func TestWhatOneVersionKeptOpensWholeInTheOther(t *testing.T) {
	t.Parallel()
	const text = "a \"b\"\n\x00|{é}:%"
	bothWays(t, func(t *testing.T, s site, first, second string) {
		kept := []struct {
			call call
			end  string
		}{
			{call{Names: []string{text}, MinHold: time.Hour}, "unlock"},
			{call{Names: []string{"read"}, Mode: client.Read, MinHold: time.Hour}, "unlock"},
			{call{Names: []string{"permits"}, Mode: client.Permits, Permits: 2, MinHold: time.Hour}, "unlock"},
			{call{Names: []string{"keep:a", "keep:b"}, Keep: time.Hour}, "transact"},
			{call{Names: []string{"left"}, TTL: time.Hour}, "renew"},
			{call{Names: []string{"owned"}, TTL: time.Hour, Owner: "token"}, "detach"},
		}
		stored := map[string]client.TicketInfo{}
		a := s.start(t, first)
		for _, k := range kept {
			k.call.Content = "content " + text
			k.call.Label = "label " + text
			if k.end == "transact" {
				a.send(request{Do: k.end, Call: k.call}).ok()
			} else {
				a.hold(k.call).then(k.end).ok()
			}
			for _, name := range k.call.Names {
				holders := a.inspect(name).Holders
				require.Len(t, holders, 1, name)
				require.Equal(t, k.call.Content, holders[0].Content)
				stored[name] = holders[0]
			}
		}
		require.NoError(t, a.Finish())

		b := s.start(t, second)
		for name, want := range stored {
			b.busy(mutex(name))
			holders := b.inspect(name).Holders
			require.Len(t, holders, 1, name)
			got := holders[0]
			assert.InDelta(t, time.Hour, got.TimeLeft, float64(2*harness.Patience), name)
			assert.InDelta(t, 0, got.Age, float64(2*harness.Patience), name)
			assert.Equal(t, lasting(want), lasting(got), name)
		}

		taken := b.hold(call{Names: []string{"owned"}, Owner: "token"})
		assert.Equal(t, stored["owned"].Fence, taken.ok().Fence)
		taken.then("unlock").ok()
		for name, old := range stored {
			if name != "owned" {
				b.send(request{Do: "force", Name: name}).ok()
			}
			assert.Greater(t, b.hold(mutex(name)).ok().Fence, old.Fence, name)
		}
	})
}

// lasting is what both versions know of a holder, and time does not change.
func lasting(h client.TicketInfo) client.TicketInfo {
	return client.TicketInfo{
		Mode: h.Mode, Permits: h.Permits, Size: h.Size, Host: h.Host, PID: h.PID,
		Content: h.Content, Label: h.Label, Fence: h.Fence, Kept: h.Kept,
	}
}
