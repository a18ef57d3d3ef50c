package redisstore

import (
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/store"
)

// suspicion is what a new connection has against its server, beyond what INFO says.
type suspicion int

const (
	// stranger says that this client has not used the address before.
	stranger suspicion = iota
	// acquainted says that it has, and so has left marks there.
	acquainted
	// noScript says that the server refuses INFO and lacks the script, as it would
	// after a restart or a failover.
	noScript
)

const (
	// probesAtOnce is how many tags a round trip tries, in the search for a node's lowest.
	probesAtOnce = 8
	// probeEvery is how often a connection asks whether another has admitted the groups.
	probeEvery = 50 * time.Millisecond
)

// greeter admits a server's groups on one new connection. state.lua does the judging.
type greeter struct {
	*session
	conn       *redis.Conn
	info       string
	suspicion  suspicion
	withSource bool
}

// greet runs on each new connection for commands, before any operation uses it.
// An error discards the connection.
//
// A restart or a failover always brings a new connection, so this is where they
// are noticed. All the server's groups begin their pause together, and the first
// use of one later on need not wonder why it has no mark.
func (s *session) greet(ctx context.Context, conn *redis.Conn) error {
	g := greeter{session: s, conn: conn}
	if _, met := s.greeted.Load(conn.String()); met {
		g.suspicion = acquainted
	}
	if err := g.readInfo(ctx); err != nil {
		return err
	}
	if strings.Contains(g.info, "role:slave") {
		return nil // it refuses operations itself, or names its primary
	}
	if err := g.admitAll(ctx); err != nil {
		return err
	}
	s.greeted.Store(conn.String(), true)
	if policy := policyLine.FindString(g.info); policy != "" {
		s.policy.Store(&policy)
	}
	return nil
}

var infoLines = regexp.MustCompile(
	`^(run_id|\w+_mode|uptime_in_seconds|role|master_replid2|maxmemory|maxmemory_policy|evicted_keys|cmdstat_flush\w+):`)

var policyLine = regexp.MustCompile(`maxmemory_policy:\S+`)

// readInfo keeps the lines of INFO that state.lua reads: none if it is refused.
// After a stall every client does this at once, so it asks for no more than it needs.
func (g *greeter) readInfo(ctx context.Context) error {
	sections := []string{"server", "replication", "memory"}
	if g.suspicion == stranger {
		sections = append(sections, "stats", "commandstats")
	}
	pipe := g.conn.Pipeline()
	for _, section := range sections {
		pipe.Info(ctx, section) // Redis 6 takes only one at a time
	}
	cmds, _ := pipe.Exec(ctx) // each command carries its own error
	for _, cmd := range cmds {
		info, err := cmd.(*redis.StringCmd).Result()
		if err != nil && !redis.IsPermissionError(err) && !strings.HasPrefix(err.Error(), "ERR ") {
			return err
		}
		for line := range strings.SplitSeq(info, "\n") {
			if infoLines.MatchString(line) {
				g.info += "\n" + line
			}
		}
	}
	return nil
}

// admitAll admits the server's lowest tag last, so that it can answer for all.
func (g *greeter) admitAll(ctx context.Context) error {
	if !g.slotted() {
		_, err := g.run(ctx, admit, []int{0})
		return err
	}
	all := make([]int, tags)
	for tag := range all {
		all[tag] = tag
	}
	needed, err := g.claim(ctx, all)
	if err != nil || !needed {
		return err
	}
	g.withSource = false
	slices.Reverse(all)
	_, err = g.run(ctx, admit, all)
	return err
}

// claim reports whether this connection must admit the server's groups. It waits
// while another does.
func (g *greeter) claim(ctx context.Context, rest []int) (needed bool, err error) {
	for len(rest) > 0 {
		served, err := g.run(ctx, probe, rest[:probesAtOnce])
		switch {
		case err != nil:
			return false, err
		case len(served) == 0:
			rest = rest[probesAtOnce:]
		case served[0] != store.Busy:
			return served[0] == store.Held || g.suspicion == noScript, nil
		default:
			time.Sleep(probeEvery) // the next probe notices the end of ctx
		}
	}
	return false, nil
}

// run sends an operation for each of some tags, and returns the statuses of those
// that the server serves.
func (g *greeter) run(ctx context.Context, kind store.Kind, some []int) (served []store.Status, err error) {
	op := &store.Op{Kind: kind, TTL: time.Duration(g.suspicion) * time.Millisecond, Reason: g.info}
	pipe := g.conn.Pipeline()
	for _, tag := range some {
		pipe.Do(ctx, g.args(&call{ops: []*store.Op{op}, tag: tag, withSource: g.withSource})...)
	}
	cmds, _ := pipe.Exec(ctx) // each command carries its own error
	for _, cmd := range cmds {
		replies, err := cmd.(*redis.Cmd).Slice()
		if err == nil {
			decodeReply(op, at[any](replies, 0))
			err = op.Err
		}
		switch {
		case err == nil:
			served = append(served, op.Status)
		case redis.HasErrorPrefix(err, "NOSCRIPT") && !g.withSource:
			g.withSource = true
			if !strings.Contains(g.info, "run_id:") {
				g.suspicion = noScript
			}
			return g.run(ctx, kind, some)
		case !skipped.MatchString(err.Error()):
			return nil, err
		}
	}
	return served, nil
}

// skipped matches the errors of a tag that is elsewhere or on its way, and of one
// whose operations will fail by themselves, with an error that names the key.
var skipped = regexp.MustCompile(`^(ERR )?(MOVED|ASK|TRYAGAIN|WRONGTYPE) `)

// admissions returns an operation for each group of a shard, which begins a pause
// there if its keys are missing.
func (s *session) admissions(shard string) (ops []*store.Op) {
	for _, name := range nameOfEachTag() {
		if s.Shard(name) == shard {
			ops = append(ops, &store.Op{Kind: admit, Name: name, TTL: time.Duration(acquainted) * time.Millisecond})
		}
	}
	return ops
}

var nameOfEachTag = sync.OnceValue(func() *[tags]string {
	var names [tags]string
	for n, found := 0, 0; found < tags; n++ {
		if name := strconv.Itoa(n); names[tagOf(name)] == "" {
			names[tagOf(name)] = name
			found++
		}
	}
	return &names
})
