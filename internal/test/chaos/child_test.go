//go:build unix

package chaos

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/internal/test/faultproxy"
	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/internal/test/history"
)

const readTimeout = time.Second

// A brief tells a child process what to do.
type brief struct {
	Seed     uint64
	Process  uint8
	Journal  string
	Resource string // the address of the fenced counter's server
	Servers  endpoint
}

type endpoint struct {
	Addrs      []string
	MasterName string
	// Replicated says that each primary has a replica.
	Replicated bool
}

func TestMain(m *testing.M) {
	logging.Disable()
	harness.RunIfChild(runChild)
	os.Exit(m.Run())
}

// runChild works, and obeys a command on each line of its input, until that ends.
func runChild(b brief) {
	j, network := createJournal(b.Journal), faultproxy.New()
	rdb := redis.NewUniversalClient(&redis.UniversalOptions{
		Addrs: b.Servers.Addrs, MasterName: b.Servers.MasterName, Dialer: network.Dial, ReadTimeout: readTimeout,
	})
	resource := redis.NewClient(&redis.Options{Addr: b.Resource, ReadTimeout: -1, MaxRetries: -1, DialTimeout: time.Minute})
	opts := []client.Option{client.WithTTL(ttl), client.WithFairWindow(fairWindow), client.WithHooks(hooks.Hooks{OnWait: noteWait})}
	if b.Servers.Replicated && b.Process == 0 {
		opts = append(opts, client.WithReplicas(1, ttl/2))
	}
	c, err := client.New(rdb, opts...)
	must(err)

	var workers, watcher sync.WaitGroup
	working, stopWork := context.WithCancel(context.Background())
	watching, stopWatch := context.WithCancel(context.Background())
	watcher.Go(func() { watchForStarvation(watching, j, b.Process) })
	seeds := rand.New(rand.NewPCG(b.Seed, 0))
	for _, job := range jobs {
		for range job.workers {
			w := &worker{Rand: rand.New(rand.NewPCG(seeds.Uint64(), 0)), process: b.Process, client: c, journal: j, resource: resource}
			workers.Go(func() {
				for working.Err() == nil {
					job.run(w)
				}
			})
		}
	}

	commands := map[string]func(){
		"ping": func() {}, "cut": network.Cut, "stall": network.Stall, "blackhole": network.Blackhole, "restore": network.Restore,
		"reset":               func() { network.Cut(); network.Restore() },
		"kill subscribers":    func() { network.KillSubscribers() },
		"silence subscribers": func() { network.BlackholeSubscribers() },
		"finish":              func() { stopWork(); workers.Wait() },
		"close":               func() { must(c.Close()) },
		"exit": func() {
			stopWatch()
			watcher.Wait()
			must(rdb.Close())
			must(resource.Close())
			network.Close()
			must(harness.Leaks())
		},
	}
	traps := map[string]func(faultproxy.Match) *faultproxy.Trap{
		"lose": network.LoseReply, "lose silently": network.LoseReplySilently, "delay": network.HoldRequest,
	}
	for input := json.NewDecoder(os.Stdin); ; {
		var cmd command
		if input.Decode(&cmd) != nil {
			return
		}
		struck := true
		if arm := traps[cmd.Do]; arm != nil {
			struck = spring(arm(faultproxy.Contains("evalsha", cmd.Match)), cmd.For)
		} else {
			commands[cmd.Do]()
		}
		fmt.Println(struck)
	}
}

// A command is for a child. Match and For describe a trap.
type command struct {
	Do, Match string
	For       time.Duration
}

// spring reports whether the trap caught a request, which it then keeps for d.
func spring(trap *faultproxy.Trap, d time.Duration) bool {
	defer trap.Release()
	select {
	case <-trap.Sprung():
		time.Sleep(d)
		return true
	case <-time.After(200 * time.Millisecond):
		return false
	}
}

// watchForStarvation records when the process did not run. A busy machine pauses
// it as surely as a signal does.
func watchForStarvation(ctx context.Context, j *journal, process uint8) {
	const tick = 10 * time.Millisecond
	for last := now(); ctx.Err() == nil; {
		time.Sleep(tick)
		at := now()
		if at-last > timeToStop/2+tick {
			j.remark(remark{Complaint: history.Complaint{Process: process, From: last, To: at}, Starved: true})
		}
		last = at
	}
}

// A child is a process as the test sees it.
type child struct{ *harness.Child }

// startChild returns once the child is at work. It ends with its input, and so with the test.
func startChild(b brief) (*child, error) {
	process, err := harness.Start(harness.Self(b))
	if err != nil {
		return nil, err
	}
	c := &child{process}
	_, err = c.tell(command{Do: "ping"})
	return c, err
}

// tell has the child do cmd, and reports whether a trap struck.
func (c *child) tell(cmd command) (bool, error) {
	if err := c.Send(cmd); err != nil {
		return false, err
	}
	answer, err := c.Next()
	if err != nil {
		return false, fmt.Errorf("at %q: %w", cmd.Do, err)
	}
	return answer == "true", nil
}
