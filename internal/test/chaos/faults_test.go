//go:build unix

package chaos

import (
	"context"
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sys/unix"

	"github.com/batonlock/baton/internal/test/history"
	"github.com/batonlock/baton/internal/test/testenv"
	"github.com/batonlock/baton/store"
)

const (
	// recovery is how long a fault may be felt after its end: a dead waiter delays
	// the queue by 3 s, and a server that may have lost data pauses.
	recovery = max(3*time.Second, store.RecoveryPause+readTimeout)
	// deafness is how long a silent subscription may go unnoticed.
	deafness = 2 * time.Second
)

// A fault strikes a process, which it has to itself, or the servers.
type fault struct {
	name   string
	inject func(*injection) error
}

type injection struct {
	*run
	*rand.Rand
	process int
	began   history.Instant
	missed  bool
}

func (i *injection) tell(cmd command) error {
	struck, err := i.children[i.process].tell(cmd)
	i.missed = !struck
	return err
}

// lasts records that the fault, from its start until tail from now, had this effect.
func (i *injection) lasts(effect history.Effect, tail time.Duration, only map[name]bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.history.Disturbances = append(i.history.Disturbances,
		history.Disturbance{From: i.began, To: now() + tail, Process: i.process, Names: only, Effect: effect})
}

// span is a length of time that may or may not outlast a lease and a waiting ticket.
func (i *injection) span() time.Duration {
	return 200*time.Millisecond + time.Duration(i.Int64N(int64(5*ttl/2)))
}

func (i *injection) operation() string {
	return []string{"acquire", "try", "renew", "release", "upgrade", "downgrade"}[i.IntN(6)]
}

// mildFaults excuse nothing.
var mildFaults = []fault{
	{"lost reply", loseReply("acquire")},
	{"lost reply", loseReply("try")},
	{"lost reply", loseReply("release")},
	{"lost reply", func(i *injection) error { return loseReply(i.operation())(i) }},
	{"lost reply", func(i *injection) error { return loseReply(names[private+name(i.process)])(i) }},
	{"killed subscriber", func(i *injection) error { return i.tell(command{Do: "kill subscribers"}) }},
	{"script flush", func(i *injection) error {
		for _, node := range i.servers.nodes {
			_ = node.ScriptFlush(context.Background()) // it may be down
		}
		return nil
	}},
}

func loseReply(match string) func(*injection) error {
	return func(i *injection) error { return i.tell(command{Do: "lose", Match: match}) }
}

var processFaults = []fault{
	{"killed process", func(i *injection) error {
		defer i.lasts(history.Unreachable, recovery, nil)
		if err := i.tell(command{Do: "ping"}); err != nil { // so that a crash is not hidden
			return err
		}
		i.children[i.process].Kill()
		return i.start(i.process, i.Uint64())
	}},
	{"paused process", func(i *injection) error { // the process records it
		process := i.children[i.process]
		err := process.Signal(unix.SIGSTOP)
		time.Sleep(i.span())
		return errors.Join(err, process.Signal(unix.SIGCONT))
	}},
	{"cut link", breakLink("cut", "restore")},
	{"stalled link", breakLink("stall", "restore")},
	{"black hole", breakLink("blackhole", "reset")},
	{"late request", func(i *injection) error {
		defer i.lasts(history.Unreachable, recovery, nil)
		return i.tell(command{Do: "delay", Match: i.operation(), For: i.span()})
	}},
	{"silently lost reply", func(i *injection) error {
		defer i.lasts(history.Unreachable, readTimeout+recovery, nil)
		return i.tell(command{Do: "lose silently", Match: i.operation()})
	}},
	{"silent subscriber", func(i *injection) error {
		defer i.lasts(history.Unheard, deafness, nil)
		return i.tell(command{Do: "silence subscribers"})
	}},
}

func breakLink(how, repair string) func(*injection) error {
	return func(i *injection) error {
		defer i.lasts(history.Unreachable, recovery, nil)
		err := i.tell(command{Do: how})
		time.Sleep(i.span())
		return errors.Join(err, i.tell(command{Do: repair}))
	}
}

// A topology is the servers that keep the locks, and what can go wrong with them.
type topology struct {
	endpoint
	nodes  []*redis.Client
	faults []fault
}

var topologies = map[string]func(*testing.T) topology{"single": single, "sentinel": sentinel, "cluster": cluster}

func clients(t *testing.T, nodes ...*testenv.Redis) (list []*redis.Client) {
	for _, node := range nodes {
		rdb := redis.NewClient(&redis.Options{Addr: node.Addr(), MaxRetries: -1, DialerRetries: 1})
		t.Cleanup(func() { _ = rdb.Close() })
		list = append(list, rdb)
	}
	return list
}

func single(t *testing.T) topology {
	server := testenv.NewRedis(t)
	return topology{endpoint{Addrs: []string{server.Addr()}}, clients(t, server), []fault{
		{"restart", func(i *injection) error {
			defer i.lasts(history.Unreachable, recovery, nil)
			return server.Restart()
		}},
		{"empty restart", func(i *injection) error {
			defer i.lasts(history.Unreachable, recovery, nil)
			i.crash(server, nil)
			return server.RestartEmpty()
		}},
		{"flush", func(i *injection) error {
			defer i.lasts(history.Delayed, recovery, nil)
			defer i.lasts(history.Forgetful, 0, nil)
			return server.Client().FlushAll(context.Background()).Err()
		}},
		{"paused server", func(i *injection) error {
			defer i.lasts(history.Unreachable, recovery, nil)
			err := server.Pause()
			time.Sleep(i.span())
			return errors.Join(err, server.Resume())
		}},
	}}
}

// crash kills a primary, whose last writes may have reached no replica.
func (i *injection) crash(primary *testenv.Redis, served map[name]bool) {
	primary.Kill()
	i.lasts(history.Forgetful, 0, served)
}

func sentinel(t *testing.T) topology {
	set := testenv.NewSentinel(t)
	return topology{endpoint{Addrs: set.Options().SentinelAddrs, MasterName: testenv.MasterName, Replicated: true}, clients(t, set.Nodes()...), []fault{
		{"killed primary", func(i *injection) error {
			defer i.lasts(history.Unreachable, recovery, nil)
			old, err := set.Primary()
			if err != nil {
				return err
			}
			i.crash(old, nil)
			return errors.Join(set.Settle(), set.RestartNode(old))
		}},
		// The old primary takes writes until it is stopped, and all of those are lost.
		{"failover", func(i *injection) error {
			defer i.lasts(history.Unreachable, recovery, nil)
			old, err := set.Primary()
			if err != nil {
				return err
			}
			err = set.Failover()
			i.crash(old, nil)
			return errors.Join(err, set.RestartNode(old))
		}},
	}}
}

func cluster(t *testing.T) topology {
	c := testenv.NewCluster(t)
	anyKey := func(i *injection) string { return keyOf(name(i.IntN(int(private)))) }
	return topology{endpoint{Addrs: c.Options().Addrs, Replicated: true}, clients(t, c.Nodes()...), []fault{
		{"killed primary", func(i *injection) error {
			defer i.lasts(history.Unreachable, recovery, nil) // the whole cluster is down for a moment
			old, err := c.Primary(anyKey(i))
			served := map[name]bool{}
			for n := name(0); int(n) < len(names) && err == nil; n++ {
				var primary *testenv.Redis
				primary, err = c.Primary(keyOf(n))
				served[n] = primary == old
			}
			if err != nil {
				return err
			}
			i.began = now()
			i.crash(old, served)
			return errors.Join(c.Settle(), c.RestartNode(old))
		}},
		{"failover", func(i *injection) error {
			defer i.lasts(history.Unreachable, recovery, nil)
			return c.Failover(anyKey(i))
		}},
		{"slot migration", func(i *injection) error {
			defer i.lasts(history.Unreachable, recovery, nil)
			m, err := c.BeginMigration(anyKey(i))
			if err != nil {
				return err
			}
			_, err = m.Move(1)
			time.Sleep(i.span() / 2)
			return errors.Join(err, m.Finish())
		}},
	}}
}
