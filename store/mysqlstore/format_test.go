package mysqlstore

import (
	base16 "encoding/hex"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/internal/rule"
	"github.com/batonlock/baton/store"
)

// The first release's encoder wrote these entries. If a test here fails, the
// change needs a new format version.
const (
	storedHolder = "e001040a80a8d6b9075480dac4098080c489e5c5b20680da8893e5c5b2068280c489e5c5b206003441414141414141414141" +
		"4141414141413030303030303030303140616161616161616161616161616161616161616161616161616161616161616108" +
		"686f73740400ff0a6c6162656c64313131313131313131313131313131313131313131313131313131313131313131313131" +
		"3131313131313131313131313131"
	storedKept = "e001020a000080dac4098080c489e5c5b206809ce0c2e5c5b2068480c489e5c5b20602344141414141414141414141414141" +
		"4141303030303030303030320000000000"
	storedWaiter = "f00102000000809bee0290cec489e5c5b2069095d18be5c5b206000034424242424242424242424242424242423030303030" +
		"30303030310000000000"
	storedID = "418c01e890606d2d80cf29fc33959037eff0ae4408e268cc8b62e98ab3e4d636"

	storedAt = 1_800_000_000_000_000
)

func storedColumn(t testing.TB) []byte {
	column, err := base16.DecodeString(storedHolder + storedKept + storedWaiter)
	require.NoError(t, err)
	return column
}

func storedQueue() *queue {
	info := store.Info{Host: "host", PID: 42, Content: "\x00\xff", Label: "label", Trace: strings.Repeat("1", 50)}
	q := new(queue)
	q.Holders = []*rule.Ticket{{
		ID: "AAAAAAAAAAAAAAAA0000000001",
		Request: store.Request{
			Mode: store.Permits, Weight: 2, Size: 5, MinHold: time.Second, Owner: strings.Repeat("a", 32), Info: info,
		},
		TTL: 10e6, Since: storedAt, Rank: storedAt / 1000, Expires: storedAt + 10e6, Number: storedAt + 1,
	}, {
		ID:      "AAAAAAAAAAAAAAAA0000000002",
		Request: store.Request{Mode: store.Permits, Weight: 1, Size: 5},
		TTL:     10e6, Since: storedAt, Rank: storedAt / 1000, Expires: storedAt + 60e6, Number: storedAt + 2, Kept: true,
	}}
	q.Waiters = []*rule.Ticket{{
		ID:      "BBBBBBBBBBBBBBBB0000000001",
		Request: store.Request{Mode: store.Exclusive, Weight: 1},
		TTL:     3e6, Since: storedAt + 5000, Rank: storedAt/1000 + 5, Expires: storedAt + 2_205_000,
	}}
	return q
}

// annexed returns a queue that has everything that an annex can keep.
func annexed() *queue {
	q := storedQueue()
	h := q.Holders[0]
	h.ID = h.ID[:store.ClientLen] + string((store.Beats | store.Joint).Letter()) + h.ID[store.ClientLen+1:]
	h.Rank -= 700
	h.Note = "000000000001\x00"
	h.Detached = true
	h.Joined = true
	q.setLetInBy(h.ID, strings.Repeat("2", 50))
	q.Waiters[0].Note = "000000000002"
	return q
}

func TestFormat1IsPinned(t *testing.T) {
	require.Equal(t, 1, format)
	id := newRowID("baton", "sku:42")
	require.Equal(t, storedID, base16.EncodeToString(id[:]))

	require.Equal(t, storedColumn(t), storedQueue().encode(0))
	q := new(queue)
	require.NoError(t, q.decode(storedColumn(t)))
	require.Equal(t, storedQueue().Queue, q.Queue)

	l := ledger{server: identity{machine: 1, boot: 2}, epoch: 3, paused: 64, cause: "why", mark: 5}
	require.Equal(t, "baton ledger", strings.TrimSpace(string(ledgerID[:])))
	require.Equal(t, "\x02\x04\x06\x80\x01why", string(l.encode()))
	require.Equal(t, l, decodeLedger(&row{mark: 5, queue: l.encode()}))
}

func TestAnnexIsAnExpiredWaiterToOtherReaders(t *testing.T) {
	q := annexed()
	column := q.encode(0)
	again := new(queue)
	require.NoError(t, again.decode(column))
	require.Equal(t, q.Queue, again.Queue)
	require.Equal(t, q.letInBy, again.letInBy)

	var tickets, annexes []rule.Ticket
	for d := (decoder{rest: column, whole: string(column)}); len(d.rest) > 0; {
		var entry rule.Ticket
		d.entry(&entry)
		require.False(t, d.damaged)
		if entry.Number == 0 && entry.Expires == 0 {
			annexes = append(annexes, entry)
		} else {
			tickets = append(tickets, entry)
		}
	}
	require.Len(t, tickets, 3)
	require.Equal(t, []rule.Ticket{{
		ID:      "+",
		Request: store.Request{Weight: 3, Info: store.Info{Content: q.Holders[0].Note, Trace: strings.Repeat("2", 50)}},
		Since:   q.Holders[0].Rank, Rank: q.Holders[0].Rank / 1000,
	}, {
		ID:      "+",
		Request: store.Request{Info: store.Info{Content: q.Waiters[0].Note}},
	}}, annexes)
}

// signed returns a column with a roll, in which the waiter's client has signed.
func signed() []byte {
	q := storedQueue()
	w := q.Waiters[0]
	w.ID = w.ID[:store.ClientLen] + string(store.Beats.Letter()) + w.ID[store.ClientLen+1:]
	return appendSignature(appendSignature(q.encode(0), "", storedAt), clientOf(w.ID), storedAt+1e6)
}

func TestRollIsExpiredWaitersToOtherReaders(t *testing.T) {
	column := signed()
	q := new(queue)
	require.NoError(t, q.decode(column))
	require.Len(t, q.Waiters, 1)
	require.EqualValues(t, storedAt+3_200_000, q.Waiters[0].Expires)

	// Each entry has 0 for its expiry and its number, and ends in a byte that no ticket does.
	at := "\x80\x80\xc4\x89\xe5\xc5\xb2\x06"
	opening := "\x00\x00\x00\x00\x00\x00" + at + "\x00\x00\x00\x02*\x00\x00\x00\x00\x02\xff"
	require.Equal(t, opening, string(column[len(column)-q.roll:][:len(opening)]))

	paused := &queue{Queue: rule.Queue{Pause: rule.Span{From: storedAt + 6000}}}
	require.NoError(t, paused.decode(column))
	require.Equal(t, storedQueue().Waiters[0].Expires, paused.Waiters[0].Expires, "it was not named since the pause")
}

func TestTablesWithNoLedgerOpenWithNoPause(t *testing.T) {
	t.Parallel()
	_, db := migrated(t)
	run(t, db, "UPDATE baton_meta SET mark = 7, swept = "+clock)
	q := storedQueue()
	for _, ticket := range slices.Concat(q.Holders, q.Waiters) {
		ticket.Expires += time.Now().Add(time.Hour).UnixMicro() - storedAt
	}
	run(t, db, "INSERT INTO baton_locks VALUES (X'"+storedID+"', 'baton', 'sku:42', 1, "+
		num(storedAt+2)+", "+num(q.Holders[1].Expires)+", NULL, "+hex(q.encode(0))+")")

	s := open(t, db, "baton")
	want(t, s, store.Held, try("free"))
	want(t, s, store.Busy, try("sku:42"))
	held := want(t, s, store.Held, &store.Op{Kind: store.Renew, Name: "sku:42", Ticket: q.Holders[0].ID, TTL: time.Second})
	require.EqualValues(t, storedAt+1, held.Number)
	require.Len(t, want(t, s, store.Done, inspect("sku:42")).Tickets, 3)
	require.ElementsMatch(t, []string{"free", "sku:42"}, scan(t, s))
}

// Whatever a row has in it, it is refused or it can be worked on and written back.
func FuzzQueueColumn(f *testing.F) {
	stored := storedColumn(f)
	for _, seed := range [][]byte{
		nil, stored, stored[:40], slices.Concat(stored, stored), annexed().encode(0), signed(),
		appendEntry(nil, &rule.Ticket{ID: annexID}), slices.Repeat([]byte{0xff}, 20), make([]byte, 16),
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, column []byte) {
		decodeLedger(&row{queue: column})
		q := new(queue)
		if err := q.decode(column); err != nil {
			require.ErrorIs(t, err, errDamaged)
			return
		}
		encoded := q.encode(0)
		again := new(queue)
		require.NoError(t, again.decode(encoded))
		require.Equal(t, encoded, again.encode(0))

		q.Now = storedAt
		ops := []*store.Op{inspect("a"), acquire("a")}
		for _, ticket := range slices.Concat(q.Waiters, q.Holders) {
			named := &store.Op{Ticket: ticket.ID, TTL: time.Second}
			ops = append(ops, renew(named), release(named))
		}
		for _, op := range ops {
			require.NotZero(t, q.apply(op).Status)
		}
		q.Prune()
		require.NoError(t, new(queue).decode(q.encode(0)))
	})
}
