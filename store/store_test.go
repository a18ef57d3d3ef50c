package store_test

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/internal/memstore"
	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/internal/test/testenv"
	"github.com/batonlock/baton/locktest"
	"github.com/batonlock/baton/store"
	"github.com/batonlock/baton/store/mysqlstore"
	"github.com/batonlock/baton/store/redisstore"
)

var seeds = flag.Uint64("seeds", harness.Size[uint64](12, 60), "how many random scripts to play")

const (
	client  = "CLIENT0000000000"
	tickets = 7
	// instant is the only TTL that runs out within a script. The others are whole
	// hours, so every time left rounds to the same hour on every store.
	instant = time.Millisecond
)

// step is one operation of a script.
type step struct {
	kind     store.Kind
	ticket   int
	ttl      time.Duration
	numberOf int // the ticket whose last known number the op carries
	note     string
	again    bool // sent a second time, as after a lost reply
	batched  bool // sent in one batch with the Inspect that follows
}

// script is a random history of one name.
type script struct {
	requests [tickets]store.Request
	ids      [tickets]string
	// ages is how long before the script each caller began to wait, or 0.
	ages   [tickets]time.Duration
	steps  []step
	mortal bool // some TTL is instant
}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func newScript(seed uint64) script {
	r := rand.New(rand.NewPCG(seed, 0))
	s := script{mortal: seed%12 == 5}
	usual := pick(r, store.Exclusive, store.Shared, store.Permits, store.Permits)
	ownerA, ownerB := strings.Repeat("a", 32), strings.Repeat("b", 32)
	owners := pick(r, []string{""}, []string{"", ownerA, ownerB}, []string{"", ownerA, ownerA, ownerA})
	// Redis has a short cut for a lock whose tickets are all exclusive and have no owner.
	hot := seed%3 == 0
	var adds [tickets]store.Kind
	for i := range s.requests {
		req := store.Request{
			Mode: pick(r, usual, usual, usual, usual, store.Exclusive, store.Shared, store.Vacant), Weight: 1,
			Owner: pick(r, owners...), MinHold: pick(r, 0, 5*time.Hour),
			Info: store.Info{Host: "a host", PID: i, Content: pick(r, "", "x y\x00\xff"), Label: pick(r, "", "1 2")},
		}
		if adds[i] = pick(r, store.Acquire, store.Acquire, store.Acquire, store.Acquire, store.Try); r.IntN(14) == 0 {
			adds[i], req.Mode = store.Seize, store.Exclusive
		}
		if hot {
			adds[i] = store.Acquire
			req.Mode = store.Exclusive
			req.Owner = ""
			req.MinHold = pick(r, 0, 0, 0, req.MinHold)
		}
		if req.Mode == store.Permits {
			req.Weight, req.Size = pick(r, 1, 1, 3, 3, 2), pick(r, 4, 4, 4, 4, 4, 5)
		}
		req.Trace = pick(r, "", strings.Repeat(fmt.Sprint(i), 50))
		s.requests[i] = req

		flags := store.Beats | pick(r, 0, 0, store.Lingers, store.Joint, store.Ordered)
		if adds[i] != store.Acquire || req.Owner != "" || req.MinHold != 0 {
			flags &^= store.Joint
		}
		// Only an age makes sure which of two tickets is the older on every store.
		if flags&store.Joint != 0 || adds[i] == store.Acquire && r.IntN(4) == 0 {
			s.ages[i] = time.Duration(1+i*3%tickets) * 10 * time.Hour
		}
		s.ids[i] = fmt.Sprintf("%s%c%09d", client, flags.Letter(), i)
	}
	const steps = 50
	for n := range steps {
		i := r.IntN(tickets)
		st := step{ticket: i, numberOf: i, ttl: pick(r, time.Hour, 2*time.Hour, 3*time.Hour), again: r.IntN(3) == 0, batched: r.IntN(2) == 0}
		st.kind = pick(r, adds[i], adds[i], adds[i], adds[i], adds[i], store.Renew, store.Renew,
			store.Release, store.Release, store.Release, store.Disown, store.Upgrade, store.Downgrade,
			pick(r, store.Restore, store.Detach, store.Beat))
		if hot && r.IntN(3) > 0 {
			st.kind = pick(r, store.Acquire, store.Renew, store.Release)
		}
		if n == steps-1 {
			st.kind = store.Evict // no step may follow, as its stand-in soon expires
		}
		if st.kind == store.Acquire || st.kind == store.Renew || st.kind == store.Restore {
			st.note = pick(r, "", "", fmt.Sprintf("%012d {\x00\xff", r.IntN(steps)))
		}
		if s.mortal && r.IntN(3) == 0 {
			st.ttl = instant
		}
		switch mode := s.requests[i].Mode; st.kind {
		case store.Release, store.Disown:
			st.ttl = pick(r, 0, 0, 0, 0, 0, st.ttl)
		case store.Acquire:
			if s.ages[i] == 0 {
				st.numberOf = pick(r, i, i, r.IntN(tickets)) // another's is the ticket to follow
			}
		case store.Evict:
			st.ttl, st.numberOf = 0, r.IntN(tickets)
		case store.Upgrade, store.Downgrade:
			if mode == store.Permits || mode == store.Vacant {
				st.kind = store.Renew
			} else {
				st.ttl, st.numberOf = 0, pick(r, i, i, i, r.IntN(tickets))
			}
		default:
		}
		s.steps = append(s.steps, st)
	}
	return s
}

// op returns the operation of a step, for a caller that knows number.
func (s *script) op(st step, name string, number int64, start time.Time) *store.Op {
	op := &store.Op{Kind: st.kind, Name: name, Ticket: s.ids[st.ticket], TTL: st.ttl, Known: number, Note: st.note}
	if st.kind <= store.Seize || st.kind == store.Restore {
		op.Request = &s.requests[st.ticket]
	}
	if st.kind <= store.Seize {
		op.Known = 0
	}
	if st.kind == store.Evict || st.kind == store.Beat {
		op.Ticket = ""
	}
	if st.kind == store.Acquire && st.numberOf != st.ticket {
		op.After = s.ids[st.numberOf]
	}
	if age := s.ages[st.ticket]; st.kind == store.Acquire && age > 0 {
		op.Since = start.Add(-age).UnixMilli()
	}
	return op
}

// outcome is a reply and the queue after it.
type outcome struct {
	step    step
	reply   store.Reply
	tickets []store.Ticket
}

// play runs s on name. It reports false if the machine stalled for so long that
// waiters or a stand-in may have expired.
func play(t *testing.T, session store.Session, name string, s script) (outcomes []outcome, timely bool) {
	start := time.Now()
	var numbers [tickets]int64
	do := func(ops ...*store.Op) {
		session.Do(t.Context(), ops)
		for _, op := range ops {
			require.NoError(t, op.Err)
			timely = timely && !op.Resent
		}
	}
	timely = true
	var stepBegan time.Time
	for _, st := range s.steps {
		stepBegan = time.Now()
		number := numbers[st.numberOf]
		for sent := 0; sent == 0 || sent == 1 && st.again; sent++ {
			op := s.op(st, name, number, start)
			inspect := &store.Op{Kind: store.Inspect, Name: name}
			if st.batched && !s.mortal {
				do(op, inspect)
			} else {
				do(op)
				if s.mortal {
					time.Sleep(4 * instant)
				}
				do(inspect)
			}
			numbers[st.ticket] = cmp.Or(op.Number, numbers[st.ticket])
			outcomes = append(outcomes, outcome{st, op.Reply, inspect.Tickets})
		}
	}
	return outcomes, timely && time.Since(stepBegan) < store.TurnWindow && time.Since(start) < store.WaitTTL*2/3
}

func playInTime(t *testing.T, session store.Session, seed uint64) []outcome {
	for try := range 10 {
		if outcomes, timely := play(t, session, fmt.Sprint(t.Name(), seed, "/", try), newScript(seed)); timely {
			return outcomes
		}
	}
	require.FailNow(t, "the machine is too slow to play a script before its waiters expire")
	return nil
}

var (
	kinds    = strings.Fields("- Acquire Try Seize Renew Release Disown Downgrade Upgrade Evict Inspect Beat Restore Detach")
	statuses = strings.Fields("- Held Queued Busy Gone Done Paused WrongMode")
)

// line is what the specification fixes of an outcome.
type line struct{ op, reply, queue string }

// transcribe replaces each number with its rank, and each time with its hour.
func transcribe(outcomes []outcome) (lines []line) {
	numbers := []int64{0}
	for _, o := range outcomes {
		numbers = append(numbers, o.reply.Number)
		for _, t := range o.tickets {
			numbers = append(numbers, t.Number)
		}
	}
	slices.Sort(numbers)
	numbers = slices.Compact(numbers)

	for _, o := range outcomes {
		r := o.reply
		l := line{
			op: fmt.Sprintf("%s t%d %v (number of t%d)", kinds[o.step.kind], o.step.ticket, o.step.ttl, o.step.numberOf),
			reply: fmt.Sprintf("%s #%d left %v depth %d joined %t want %d",
				statuses[r.Status], slices.Index(numbers, r.Number), r.Left.Round(time.Hour), max(r.Depth, 1), r.Joined, r.Want),
		}
		// Holders come in no particular order.
		holders := 0
		for holders < len(o.tickets) && o.tickets[holders].Number > 0 {
			holders++
		}
		slices.SortFunc(o.tickets[:holders], func(a, b store.Ticket) int { return cmp.Compare(a.PID, b.PID) })
		for _, t := range o.tickets {
			l.queue += fmt.Sprintf("\n    t%d %c %d/%d #%d kept %t age %v left %v %q", t.PID, t.Mode, t.Weight, t.Size,
				slices.Index(numbers, t.Number), t.Kept, t.Age.Round(time.Hour), t.Left.Round(time.Hour),
				[]string{t.ID, t.Note, t.Host, t.Content, t.Label, t.Trace})
		}
		lines = append(lines, l)
	}
	return lines
}

func open(t *testing.T, s store.Store) store.Session {
	session, err := s.Open(store.Config{Prefix: "test", Client: client, Polling: true})
	require.NoError(t, err)
	t.Cleanup(session.Close)
	// A new server may pause.
	beat := &store.Op{Kind: store.Beat, Name: "any"}
	session.Do(t.Context(), []*store.Op{beat})
	require.NoError(t, beat.Err)
	time.Sleep(beat.Pause)
	return session
}

// requireRepeatsChangeNothing checks each op that was sent twice. Expiry between
// the two would be a change, so mortal scripts are exempt.
func requireRepeatsChangeNothing(t *testing.T, seed uint64, outcomes []outcome, lines []line) {
	if newScript(seed).mortal {
		return
	}
	for i := 0; i < len(lines); i++ {
		if !outcomes[i].step.again {
			continue
		}
		first, second := lines[i], lines[i+1]
		if outcomes[i].reply.Status == store.Done && outcomes[i+1].reply.Status == store.Gone {
			second.reply = first.reply
		}
		require.Equal(t, first, second, "seed %d, step %d changed when it was sent again", seed, i)
		i++
	}
}

// requireFloorRaisesLaterGrants leaves the mark ahead of the clock, so it comes last.
func requireFloorRaisesLaterGrants(t *testing.T, session store.Session) {
	var floor int64
	for i := range 2 {
		ticket := fmt.Sprintf("%s%c%09d", client, store.Beats.Letter(), i)
		request := &store.Request{Mode: store.Exclusive, Weight: 1}
		acquire := &store.Op{Kind: store.Acquire, Name: "floor", Ticket: ticket, TTL: time.Hour, Request: request}
		session.Do(t.Context(), []*store.Op{acquire})
		require.NoError(t, acquire.Err)
		require.Greater(t, acquire.Number, floor)

		floor = acquire.Number + time.Minute.Microseconds()
		release := &store.Op{Kind: store.Release, Name: "floor", Ticket: ticket, Known: acquire.Number, Floor: floor, Request: request}
		session.Do(t.Context(), []*store.Op{release})
		require.NoError(t, release.Err)
	}
}

func TestStoresAgreeAndEveryOpIsSafeToRepeat(t *testing.T) {
	reference := open(t, memstore.New(memstore.Options{}))
	transcript := func(t *testing.T, session store.Session, seed uint64) []line {
		outcomes := playInTime(t, session, seed)
		lines := transcribe(outcomes)
		requireRepeatsChangeNothing(t, seed, outcomes, lines)
		return lines
	}
	want := make([][]line, *seeds)
	for seed := range *seeds {
		want[seed] = transcript(t, reference, seed)
	}

	for name, newStore := range map[string]func(*testing.T) store.Store{
		"miniredis": func(t *testing.T) store.Store { return redisstore.New(locktest.Redis(t)) },
		"redis":     func(t *testing.T) store.Store { return redisstore.New(testenv.NewRedis(t).Client()) },
		"mysql": func(t *testing.T) store.Store {
			s := mysqlstore.New(testenv.NewMySQL(t).NewDatabase(t).Open())
			require.NoError(t, s.Migrate(t.Context()))
			return s
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			session := open(t, newStore(t))
			for seed := range *seeds {
				before := ""
				for i, got := range transcript(t, session, seed) {
					if w := want[seed][i]; got != w {
						t.Errorf("seed %d, step %d: %s, on%s\nmemory: %s%s\n%s: %s%s", seed, i, w.op, before, w.reply, w.queue, name, got.reply, got.queue)
						break
					}
					before = got.queue
				}
			}
			requireFloorRaisesLaterGrants(t, session)
		})
	}
}
