package contract

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/internal/test/harness"
)

// job is what a child process is to acquire.
type job struct {
	Address                    address
	Backend, Primitive, Prefix string
	TTL                        time.Duration
	// Calls is how many goroutines ask, each with a ticket of its own; at least one.
	Calls   int
	Content string
	MinHold time.Duration
	Owner   string
	// Size, if set, makes it take one permit of so many in place of the primitive.
	Size int
}

// runChild prints the fence of each lease it gets. For each line of input it
// unlocks one, and prints what it found. It ends with its input.
func runChild(j job) {
	b := backends[slices.IndexFunc(backends, func(b *backend) bool { return b.name == j.Backend })]
	f := primitives[slices.IndexFunc(primitives, func(p *primitive) bool { return p.name == j.Primitive })].own
	opts := append(b.options(j.Prefix), strict, client.WithTTL(j.TTL), client.WithContent(j.Content))
	if j.Size > 0 {
		f = permits(1, j.Size)
	}
	if j.MinHold > 0 {
		opts = append(opts, client.WithMinHold(j.MinHold))
	}
	var own []client.LockOption
	if j.Owner != "" {
		own = append(own, client.WithOwner(j.Owner))
	}
	conn, err := j.Address.connect(nil)
	if err != nil {
		log.Fatal(err)
	}
	c, err := client.NewWithStore(conn.Store, opts...)
	if err != nil {
		log.Fatal(err)
	}
	leases := make(chan *client.Lease)
	for range max(j.Calls, 1) {
		go func() {
			l, err := f(context.Background(), c, key, false, own...)
			if err != nil {
				log.Fatal(err)
			}
			fmt.Println(l.Fence())
			leases <- l
		}()
	}
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		l := <-leases
		live := l.Context().Err() == nil
		fmt.Printf("live=%v lost=%v\n", live, errors.Is(l.Unlock(context.Background()), client.ErrLost))
	}
}

// child is another process that runs a job.
type child struct {
	w       *world
	process *harness.Child
}

func (w *world) spawn(j job) *child {
	w.t.Helper()
	j.Address, j.Backend, j.Primitive, j.Prefix = w.server.address, w.backend.name, w.name, w.prefix
	return &child{w: w, process: harness.Spawn(w.t, harness.Self(j))}
}

// kill is kill -9.
func (c *child) kill() { c.process.Kill() }

func (c *child) line() string {
	c.w.t.Helper()
	return c.process.Line(c.w.t)
}

// fence waits until the child holds.
func (c *child) fence() int64 {
	c.w.t.Helper()
	fence, err := strconv.ParseInt(c.line(), 10, 64)
	require.NoError(c.w.t, err)
	return fence
}

// unlock asks the child to unlock. Its next line is the outcome.
func (c *child) unlock() {
	require.NoError(c.w.t, c.process.Send("unlock"))
}
