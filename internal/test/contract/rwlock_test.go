package contract

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
)

func TestReadersAtTheHeadOfTheQueueEnterTogether(t *testing.T) {
	stores.run(t, func(_ *testing.T, w *world) {
		a, b := w.node(strict), w.node(strict)
		holder := a.hold(write)
		first, second, third := a.queue(read), b.queue(read), a.queue(read)
		writer, late := b.queue(write), a.queue(read)
		w.unlock(holder)
		w.live(first.lease(), second.lease(), third.lease())
		w.unlock(third.got, first.got)
		w.stillWaiting(writer, late)
		w.serve(second.got, writer, late)
	})
}

func TestOverlappingReadersDoNotStarveAWriter(t *testing.T) {
	stores.run(t, func(_ *testing.T, w *world) {
		w.hammer(read, 2, w.node(), w.node())
		w.unlock(w.node().hold(write))
	})
}

func TestTheMutexAndTheReadWriteLockOfOneNameExcludeEachOther(t *testing.T) {
	stores.run(t, func(_ *testing.T, w *world) {
		a, b := w.node(), w.node()
		l := a.hold(exclusive)
		w.serve(l, b.queue(write), a.queue(exclusive), b.queue(read), w.node().queue(exclusive))
	})
}

func TestDowngradeLetsReadersInAndNoWriter(t *testing.T) {
	stores.run(t, func(t *testing.T, w *world) {
		a, b := w.node(), w.node()
		l := a.hold(write)
		fence := l.Fence()
		reader, writer := b.queue(read), b.queue(write)
		require.NoError(t, l.Downgrade(w.context()))
		w.unlock(reader.lease())
		w.stillWaiting(writer)
		w.live(l)
		assert.Equal(t, fence, l.Fence())
		assert.Equal(t, client.Read, w.holder(key).Mode)
		w.serve(l, writer)
	})
}

func TestDowngradeKeepsOutAWriterOnTheSameTicket(t *testing.T) {
	stores.of(writer).run(t, func(t *testing.T, w *world) {
		holder, calls := w.node().share(2)
		reader := w.node().queue(read)
		w.unlock(holder)
		l := calls[0].lease()
		require.NoError(t, l.Downgrade(w.context()))
		w.stillWaiting(calls[1], reader)
		w.serve(l, calls[1], reader)
	})
}

func TestALoneReaderUpgradesAheadOfWaitersWithANewFence(t *testing.T) {
	stores.run(t, func(t *testing.T, w *world) {
		a, b := w.node(), w.node()
		l, other := a.hold(read), b.hold(read)
		assert.ErrorIs(t, l.Upgrade(w.context()), client.ErrBusy)
		w.unlock(other, b.take(read)) // it is still a reader

		require.NoError(t, l.Upgrade(w.context()))
		assert.Greater(t, l.Fence(), other.Fence())
		b.busy(read)
		require.NoError(t, l.Downgrade(w.context()))
		w.unlock(b.take(read))

		writer := b.queue(write)
		require.NoError(t, l.Upgrade(w.context()))
		require.NoError(t, l.Renew(w.context()))
		w.serve(l, writer)
	})
}

func TestTwoReadersThatUpgradeAtOnceAreBothRefused(t *testing.T) {
	stores.of(reader).run(t, func(t *testing.T, w *world) {
		upgrade := func(leases ...*client.Lease) {
			ctx, results := w.context(), make(chan error, len(leases))
			for _, l := range leases {
				go func() { results <- l.Upgrade(ctx) }()
			}
			for range leases {
				assert.ErrorIs(t, receive(w, "an upgrade", results), client.ErrBusy)
			}
			w.live(leases...)
			w.unlock(leases...)
		}
		a, b := w.node(), w.node()
		upgrade(a.hold(read), b.hold(read))
		holder, callers := a.share(2)
		w.unlock(holder)
		upgrade(callers[0].lease(), callers[1].lease())
	})
}

func TestAResentUpgradeOrDowngradeIsNoError(t *testing.T) {
	stores.run(t, func(t *testing.T, w *world) {
		n, other := w.faulty(), w.node()
		l := n.hold(read)
		fence := l.Fence()
		n.losingReply(w.request("upgrade"), func() { require.NoError(t, l.Upgrade(w.context())) })
		assert.Greater(t, l.Fence(), fence)
		other.busy(read)
		n.losingReply(w.request("downgrade"), func() { require.NoError(t, l.Downgrade(w.context())) })
		w.unlock(other.take(read), l)
	})
}

func TestAReaderThatAsksToWriteIsRefusedInsteadOfHanging(t *testing.T) {
	stores.on(mini).run(t, func(t *testing.T, w *world) {
		n := w.node(client.WithReentry(3))
		l := n.hold(read)
		n.refused(client.ErrReentry, way(write).under(context.WithoutCancel(l.Context())))
		w.tickets(key, 1, 0)
		assert.NoError(t, l.Upgrade(w.context()))
		n.hold(way(read).under(l.Context())) // a writer may read
	})
}
