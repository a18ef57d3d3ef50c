package contract

import (
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/store"
	"github.com/batonlock/baton/store/redisstore"
)

// oddNames would meet, or break something, if a name were trimmed, folded,
// matched, parsed or cut short.
var oddNames = []string{
	"a", "A", "a ", " a", "á", "a\x00", "a\x00b", "\xff\xfe", "\xff\xfd", "a\r\nb", "a:", "a:b", "{a}", "{a}b", "{}", "}{",
	"*", "a?", "[a]", `\`, "%", "_", "'; --", "]] error() --", "fence", "#", "-", "1", "01",
	strings.Repeat("x", store.MaxName-1), strings.Repeat("x", store.MaxName-2) + "y",
}

func (w *world) list(match func(string) bool) (names []string) {
	w.t.Helper()
	for info, err := range w.operator().List(w.context(), match) {
		require.NoError(w.t, err)
		names = append(names, info.Name)
	}
	return names
}

func TestDifferentNamesNeverShareALock(t *testing.T) {
	every.of(oneName...).run(t, func(t *testing.T, w *world) {
		a, b := w.node(), w.node()
		names := slices.Concat(oddNames, []string{strings.Repeat("x", store.MaxName)})
		for _, name := range names {
			a.take(w.rival.at(name))
		}
		for _, name := range names {
			b.busy(w.own.at(name))
		}
		assert.ElementsMatch(t, names, w.list(nil))
	})
}

func TestALockWithAnyNameIsHandedOver(t *testing.T) {
	every.run(t, func(t *testing.T, w *world) {
		name := "{a}:*[x]? \x00\xff\r\n'\\"
		holder, n := w.node().hold(w.rival.at(name)), w.node()
		next := n.queue(w.own.at(name))
		n.subscribed()
		w.serve(holder, next)
		w.eventually("the grant is heard", func() bool { return w.backend.polls || n.heard(store.Granted) > 0 })
		assert.Equal(t, name, n.saw(hooks.Wait)[0].Name)
	})
}

func TestDifferentPrefixesNeverShareALock(t *testing.T) {
	every.on(mini, single, polling, sqlDB).run(t, func(t *testing.T, w *world) {
		// Joined plainly, some of these pairs would give one key.
		for _, c := range [][2]string{{"a", "b:c"}, {"a:b", "c"}, {"a:", "b:c"}, {"A", "b:c"}, {"?", "b:c"}, {"a:v1", "c"}, {"a ", "b:c"}} {
			prefix, name := c[0], c[1]
			n := w.node(client.WithPrefix(w.prefix + prefix))
			l := n.take(w.rival.at(name))
			t.Cleanup(func() {
				var fences []int64
				for info, err := range n.List(w.context(), func(other string) bool { return !strings.HasSuffix(other, "+") }) {
					require.NoError(t, err)
					fences = append(fences, info.Holders[0].Fence)
				}
				assert.Equal(t, []int64{l.FenceOf(name)}, fences, "the locks under %q", prefix)
			})
		}
	})
}

// Channels, unlike keys, are common to all databases.
func TestDifferentDatabasesNeverShareALock(t *testing.T) {
	every.on(single).run(t, func(_ *testing.T, w *world) {
		rdb := redis.NewClient(&redis.Options{Addr: w.server.Addrs[0], DB: 1})
		defer rdb.Close()
		a, b := w.node(), w.open(&node{conn: connection{Store: redisstore.New(rdb)}}, nil)
		holderA, holderB := a.take(w.rival), b.take(w.rival)
		nextA, nextB := a.queue(w.own), b.queue(w.own)
		b.subscribed()
		w.serve(holderA, nextA)
		w.stillWaiting(nextB)
		w.serve(holderB, nextB)
	})
}

func TestBadInputIsRefusedWithItsCauseAndSendsNothing(t *testing.T) {
	every.on(mini, sqlDB).run(t, func(t *testing.T, w *world) {
		n := w.node()
		assert.Contains(t, n.refused(client.ErrInvalid, w.own.at("")), "empty")
		assert.Contains(t, n.refused(client.ErrInvalid, w.own.at(strings.Repeat("x", store.MaxName+1))), "over 1024")
		assert.Contains(t, n.refused(client.ErrInvalid, w.own, client.WithTTL(0)), "TTL")
		assert.Contains(t, n.refused(client.ErrInvalid, w.own, client.WithMaxWait(-1)), "wait limit")
		assert.Contains(t, n.refused(client.ErrInvalid, w.own, client.WithMinHold(2), client.WithMaxHold(1)), "maximum hold")
		assert.Zero(t, n.requests())
		n.take(w.own) // the bad options have not stuck
	})
}
