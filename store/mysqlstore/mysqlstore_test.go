package mysqlstore

import (
	"database/sql"
	"fmt"
	"math"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/internal/rule"
	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/store"
)

func TestOpenRefusesBadInput(t *testing.T) {
	_, err := New(nil).Open(store.Config{})
	require.ErrorContains(t, err, "nil")
	require.ErrorContains(t, New(nil).Migrate(t.Context()), "nil")
	_, err = New(new(sql.DB)).Open(store.Config{Replicas: 1})
	require.ErrorContains(t, err, "replicas")
	_, err = New(new(sql.DB)).Open(store.Config{Prefix: strings.Repeat("p", store.MaxPrefix+1)})
	require.ErrorContains(t, err, "prefix")
}

func wantFinal(t *testing.T, s store.Session, op *store.Op, advice string) {
	t.Helper()
	do(s, op)
	require.ErrorContains(t, op.Err, advice)
	require.True(t, op.Final)
}

func TestTablesAreChecked(t *testing.T) {
	t.Parallel()
	d := harness.MySQL(t).NewDatabase(t)
	db := d.Open()
	s := open(t, db, "")
	wantUnusable := func(advice string) {
		t.Helper()
		s := open(t, db, "")
		wantFinal(t, s, acquire("a"), advice)
		wantFinal(t, s, release(acquire("a")), advice)
		require.ErrorContains(t, s.Scan(t.Context(), nil), advice)
	}
	wantUnusable("call Migrate")

	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() { assert.NoError(t, New(db).Migrate(t.Context())) })
	}
	wg.Wait()
	held := want(t, s, store.Held, acquire("a"))
	require.NoError(t, New(db).Migrate(t.Context()))
	want(t, s, store.Held, renew(held))

	wantFinal(t, s, acquire(strings.Repeat("n", store.MaxName+1)), "longer than")
	wantFinal(t, s, &store.Op{Name: "a"}, "unknown operation")

	run(t, db, "DELETE FROM baton_meta")
	wantUnusable("call Migrate")
	midRestore := renew(held)
	do(s, midRestore)
	require.ErrorIs(t, midRestore.Err, errNoTables)
	require.False(t, midRestore.Final, "tables that were there may come back")
	require.NoError(t, New(db).Migrate(t.Context()))

	run(t, db, "UPDATE baton_meta SET version = 2")
	wantUnusable("upgrade Baton")
	run(t, db, "ALTER TABLE baton_locks DROP COLUMN queue")
	wantUnusable("upgrade Baton")
	require.ErrorContains(t, New(db).Migrate(t.Context()), "upgrade Baton")
}

func TestAutocommitOffIsRefused(t *testing.T) {
	t.Parallel()
	d, db := migrated(t)
	wantFinal(t, open(t, poolWith(t, d, "autocommit=0"), ""), acquire("a"), "autocommit=1")
	want(t, open(t, db, ""), store.Held, acquire("a"))
}

func TestSessionSettingsChangeNothing(t *testing.T) {
	t.Parallel()
	set := func(name, value string) string { return name + "=" + url.QueryEscape("'"+value+"'") }
	settings := []string{
		"clientFoundRows=true&parseTime=true&loc=Local",
		"interpolateParams=true&multiStatements=true&columnsWithAlias=true",
		"charset=latin1", "charset=gbk", "sql_safe_updates=1&sql_select_limit=1",
		set("time_zone", "+13:00"), set("time_zone", "-11:30"),
		set("sql_mode", ""), set("sql_mode", "ANSI,TRADITIONAL,NO_BACKSLASH_ESCAPES,HIGH_NOT_PRECEDENCE"),
	}
	isolation := "transaction_isolation"
	if harness.MySQL(t).IsMariaDB() {
		isolation = "tx_isolation"
		settings = append(settings, set("sql_mode", "ORACLE"), set("sql_mode", "SIMULTANEOUS_ASSIGNMENT,EMPTY_STRING_IS_NULL"))
	}
	settings = append(settings, set(isolation, "READ-COMMITTED"), set(isolation, "SERIALIZABLE"))

	for _, params := range settings {
		t.Run(params, func(t *testing.T) {
			t.Parallel()
			d, plain := migrated(t)
			db := poolWith(t, d, params)
			db.SetMaxOpenConns(1)
			s, other := open(t, db, ""), open(t, plain, "")

			a, b := acquire("\xbf'a"), acquire("b")
			a.Request.Content = "\xbf\\'\x00"
			want(t, s, store.Held, a, b)
			require.InDelta(t, time.Now().UnixMicro(), a.Number, 30e6)
			require.ElementsMatch(t, []string{a.Name, b.Name}, scan(t, s))
			seen := want(t, other, store.Done, inspect(a.Name)).Tickets[0]
			require.InDelta(t, time.Minute, seen.Left, float64(30*time.Second))
			require.Equal(t, a.Request.Content, seen.Content)

			want(t, s, store.Busy, request(store.Try, a.Name, time.Minute))
			next := want(t, other, store.Queued, acquire(a.Name))
			want(t, s, store.Held, renew(a), renew(b))
			want(t, s, store.Done, release(a))
			want(t, s, store.Done, release(b))
			want(t, s, store.Gone, release(b))
			require.Greater(t, want(t, s, store.Held, renew(next)).Number, a.Number)

			run(t, plain, "UPDATE baton_locks SET expires = 0"+locks)
			require.NoError(t, sweep(t.Context(), db))
			require.Zero(t, count(t, plain, "SELECT COUNT(*) FROM baton_locks"+locks))
		})
	}
}

func TestBytesAreKept(t *testing.T) {
	t.Parallel()
	_, db := migrated(t)
	var all []byte
	for b := range 256 {
		all = append(all, byte(b))
	}
	long := strings.Repeat(string(all), 4)
	names := []string{"a", "A", "á", "a ", "a\x00", "ab", "b", "%", "'; --", long, long[:store.MaxName-1] + "x"}
	info := store.Info{Host: "h\xff", PID: math.MaxInt32, Content: strings.Repeat(long, 8), Label: string(all), Trace: strings.Repeat("0a", 25)}

	for _, prefix := range []string{"", "a", "A", "a ", long[128:][:store.MaxPrefix]} {
		s := open(t, db, prefix)
		for _, name := range names {
			op := acquire(name)
			op.Request.Info = info
			want(t, s, store.Held, op)
			require.Equal(t, info, want(t, s, store.Done, inspect(name)).Tickets[0].Info)
		}
		require.ElementsMatch(t, names, scan(t, s))
	}
}

func TestWaiterLearnsWhoHoldsAndWhenToAskAgain(t *testing.T) {
	t.Parallel()
	_, db := migrated(t)
	s := open(t, db, "")
	holder, first, second := acquire("a"), acquire("a"), acquire("a")
	holder.Request.Trace, first.Request.Trace = strings.Repeat("1", 50), strings.Repeat("2", 50)
	want(t, s, store.Done, release(want(t, s, store.Held, acquire("a"))))
	do(s, holder, first, second)
	require.Equal(t, holder.Request.Trace, first.Holder)
	require.Equal(t, holder.Number/1000, first.Now)
	require.Positive(t, first.Wake)
	require.Greater(t, second.Wake, first.Wake)

	time.Sleep(200 * time.Millisecond)
	require.GreaterOrEqual(t, want(t, s, store.Queued, renew(first)).Wake, 50*time.Millisecond, "polls slow down as a hold ages")

	leave := release(holder)
	leave.Trace = strings.Repeat("3", 50)
	want(t, s, store.Done, leave)
	claim := want(t, open(t, db, ""), store.Held, renew(first))
	require.Equal(t, leave.Trace, claim.Holder)
	require.Equal(t, first.TTL, claim.Left, "a claimed grant has its whole TTL")
}

func TestLongestTTLDoesNotOverflow(t *testing.T) {
	t.Parallel()
	_, db := migrated(t)
	s := open(t, db, "")
	require.Greater(t, want(t, s, store.Held, request(store.Acquire, "a", math.MaxInt64)).Left, 200*365*24*time.Hour)
	require.Positive(t, want(t, s, store.Queued, acquire("a")).Wake)
}

// It runs alone, since the other tests could stall it for longer than the store allows.
func TestStatementsPerOperation(t *testing.T) {
	_, db := migrated(t)
	db.SetMaxOpenConns(1)
	s := unswept(t, db)
	questions := func() (n int) {
		require.NoError(t, db.QueryRowContext(t.Context(), "SHOW SESSION STATUS LIKE 'Questions'").Scan(new(string), &n))
		return n
	}
	// A stall of the machine makes an operation start again, so take the best of three.
	best := map[string]int{}
	cost := func(what string, status store.Status, ops ...*store.Op) {
		before := questions()
		want(t, s, status, ops...)
		if n := questions() - before - 1; best[what] == 0 || n < best[what] {
			best[what] = n
		}
	}
	want(t, s, store.Done, beat(0))
	for round := range 3 {
		lone := acquire(fmt.Sprint("lone", round))
		cost("acquire", store.Held, lone)
		cost("beat", store.Done, beat(lone.Number))
		cost("release", store.Done, release(lone))
		want(t, s, store.Held, lone)
		cost("poll", store.Queued, renew(want(t, s, store.Queued, acquire(lone.Name))))

		var many []*store.Op
		for i := range pageRows + 20 {
			many = append(many, acquire(fmt.Sprint(round, ":", i)))
		}
		cost("acquire two pages", store.Held, many...)
		cost("renew two pages", store.Held, each(many, renew)...)
		cost("inspect two pages", store.Done, each(many, func(op *store.Op) *store.Op { return inspect(op.Name) })...)
		require.Len(t, scan(t, s), pageRows+21+round)
		cost("release two pages", store.Done, each(many, release)...)
	}
	require.Equal(t, map[string]int{
		"acquire": 2, "release": 1, "poll": 1, "beat": 1,
		"acquire two pages": 4, "renew two pages": 4, "inspect two pages": 2, "release two pages": 4,
	}, best)
}

func TestFullQueueRefusesNewTicketsOnly(t *testing.T) {
	t.Parallel()
	_, db := migrated(t)
	s := open(t, db, "")
	reader := func() *store.Op {
		op := request(store.Acquire, "a", time.Hour)
		op.Request.Mode = store.Shared
		op.Request.Content = strings.Repeat("c", 8<<10)
		return op
	}
	// One ticket stands for the hundreds that would all but fill the row.
	first := want(t, s, store.Held, reader())
	filler := &rule.Ticket{ID: newTicket(), Request: *reader().Request, Number: first.Number - 1, Expires: math.MaxInt64 / 2}
	filler.Content = strings.Repeat("c", maxQueue-12<<10)
	before, after, _ := strings.Cut(string(appendEntry(nil, filler)), filler.Content)
	run(t, db, "UPDATE baton_locks SET sole = NULL, queue = CONCAT("+hex(before)+
		", REPEAT(X'63', "+num(int64(len(filler.Content)))+"), "+hex(after)+", queue)"+locks)

	require.Equal(t, store.Held, persist(t, s, reader()).Status)
	refused := persist(t, s, reader())
	require.ErrorContains(t, refused.Err, "6 MiB")
	require.True(t, refused.Final)
	require.NoError(t, persist(t, s, release(first)).Err)
	require.Equal(t, store.Held, persist(t, s, refused).Status)
}

func TestDamagedRowFailsAlone(t *testing.T) {
	t.Parallel()
	_, db := migrated(t)
	s := open(t, db, "")
	want(t, s, store.Held, acquire("a"))
	run(t, db, "UPDATE baton_locks SET queue = LEFT(queue, 40)"+locks)
	a, b := acquire("a"), acquire("b")
	do(s, a, b)
	require.ErrorIs(t, a.Err, errDamaged)
	require.Equal(t, store.Held, b.Status)
}

func TestUnusedRowsAreSwept(t *testing.T) {
	t.Parallel()
	_, db := migrated(t)
	dead := unswept(t, db)
	var ops []*store.Op
	for i := range pageRows + 20 {
		ops = append(ops, request(store.Acquire, fmt.Sprint(i), time.Millisecond))
	}
	require.Equal(t, store.Held, persist(t, dead, ops...).Status)

	s := open(t, db, "another prefix")
	want(t, s, store.Done, release(want(t, s, store.Held, acquire("released"))))
	live := want(t, s, store.Held, acquire("live"))
	require.Eventually(t, func() bool { return count(t, db, "SELECT COUNT(*) FROM baton_locks"+locks) == 1 }, 30*time.Second, 50*time.Millisecond)
	want(t, s, store.Held, renew(live))
}

func TestNumbersRiseWhenTheClockStepsBack(t *testing.T) {
	t.Parallel()
	_, db := migrated(t)
	s := unswept(t, db)
	first := want(t, s, store.Held, acquire("a"))
	want(t, s, store.Done, release(first))
	// As if the clock had been an hour ahead.
	const hour = 3600_000_000
	run(t, db, fmt.Sprint("UPDATE baton_locks SET mark = mark + ", hour, locks))
	second := want(t, s, store.Held, acquire("a"))
	require.Equal(t, first.Number+hour+1, second.Number)

	run(t, db, "UPDATE baton_locks SET expires = 0"+locks)
	require.NoError(t, sweep(t.Context(), db))
	require.Zero(t, count(t, db, "SELECT COUNT(*) FROM baton_locks"+locks))
	require.Equal(t, second.Number+1, want(t, s, store.Held, acquire("a")).Number)
}

func BenchmarkLockUnlock(b *testing.B) {
	_, db := migrated(b)
	s := open(b, db, "")
	for b.Loop() {
		want(b, s, store.Done, release(want(b, s, store.Held, acquire("a"))))
	}
}

// BenchmarkHandOver times a release, the next holder's claim and a new waiter.
func BenchmarkHandOver(b *testing.B) {
	for _, waiters := range []int{1, 40, 160} {
		b.Run(fmt.Sprint(waiters, " waiters"), func(b *testing.B) {
			_, db := migrated(b)
			s := open(b, db, "")
			line := []*store.Op{want(b, s, store.Held, acquire("a"))}
			for range waiters {
				line = append(line, acquire("a"))
			}
			want(b, s, store.Queued, line[1:]...)
			for b.Loop() {
				want(b, s, store.Done, release(line[0]))
				want(b, s, store.Held, renew(line[1]))
				line = append(line[1:], want(b, s, store.Queued, acquire("a")))
			}
		})
	}
}
