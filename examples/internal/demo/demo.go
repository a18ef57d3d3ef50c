// Package demo is the plumbing that the examples share: the -redis flag, the
// embedded server, and cleaning up.
package demo

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/locktest"
)

// RedisUsage describes the -redis flag.
const RedisUsage = "`URL` of a Redis server, such as redis://localhost:6379 (default: an embedded one)"

// Program is the body of an example.
type Program func(ctx context.Context, env *Env) error

// Env is one run's server and output. Its locks and keys have a prefix of their
// own, so a run on a real server touches nothing else. It is safe for concurrent use.
type Env struct {
	// Embedded says that the server runs in this process.
	Embedded bool
	// Redis is a connection pool for the example's own data.
	Redis *redis.Client

	options redis.Options
	prefix  string
	memory  *locktest.Memory // if set, it keeps the locks, and there is no server

	mu      sync.Mutex // guards the rest
	out     io.Writer
	keys    map[string]bool
	closers []io.Closer
}

// Main parses the flags, runs program until it returns or is interrupted, and
// exits with status 1 if it fails.
func Main(program Program) {
	url := flag.String("redis", "", RedisUsage)
	flag.Parse()
	if flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := Run(ctx, *url, os.Stdout, program)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// Output runs program on an embedded server and returns what it printed. An
// error fails the test.
func Output(t testing.TB, program Program) string {
	t.Helper()
	var out strings.Builder
	if err := Run(t.Context(), "", &out, program); err != nil {
		t.Fatalf("%v, after printing:\n%s", err, &out)
	}
	return out.String()
}

// InFakeTime runs program on a fake clock, so that a busy machine cannot upset its
// schedule. Its locks are in memory, and it has no [Env.Redis].
func InFakeTime(t *testing.T, program Program) (output string, err error) {
	var out strings.Builder
	synctest.Test(t, func(t *testing.T) {
		err = program(t.Context(), &Env{memory: locktest.NewMemory(t), out: &out})
	})
	return out.String(), err
}

// Run runs program on the server at url, or on an embedded one if url is empty.
func Run(ctx context.Context, url string, out io.Writer, program Program) error {
	e := &Env{Embedded: url == "", prefix: "baton-example-" + rand.Text()[:8], out: out, keys: map[string]bool{}}
	options, stop, err := Server(url)
	if err != nil {
		return err
	}
	defer stop()
	e.options = *options
	e.Redis = e.connect()
	defer e.close()
	if err := e.Redis.Ping(ctx).Err(); err != nil {
		return fmt.Errorf("reaching Redis at %s: %w", options.Addr, err)
	}
	return program(ctx, e)
}

// Server returns the options that reach the server at url. If url is empty it
// starts an embedded one, which runs until stop is called.
func Server(url string) (options *redis.Options, stop func(), err error) {
	if url == "" {
		srv, err := locktest.Start()
		if err != nil {
			return nil, nil, err
		}
		return &redis.Options{Addr: srv.Addr()}, srv.Close, nil
	}
	options, err = redis.ParseURL(url)
	if err != nil {
		// The parser's error may quote the password.
		return nil, nil, errors.New("-redis takes a URL like redis://user:password@host:6379/0")
	}
	return options, func() {}, nil
}

func (e *Env) connect() *redis.Client {
	options := e.options
	rdb := redis.NewClient(&options)
	e.closeLater(rdb)
	return rdb
}

func (e *Env) closeLater(c io.Closer) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.closers = append(e.closers, c)
}

func (e *Env) close() {
	for key := range e.keys {
		e.Redis.Del(context.Background(), key)
	}
	for i := len(e.closers) - 1; i >= 0; i-- {
		_ = e.closers[i].Close()
	}
}

// Client returns a new lock client with connections of its own, as another
// process would have. It is closed when the run ends.
func (e *Env) Client(opts ...client.Option) (*client.Client, error) {
	if e.memory != nil {
		return e.memory.Client(opts...), nil
	}
	c, err := client.New(e.connect(), append([]client.Option{client.WithPrefix(e.prefix)}, opts...)...)
	if err == nil {
		e.closeLater(c)
	}
	return c, err
}

// Clients is Client, n times.
func (e *Env) Clients(n int, opts ...client.Option) (clients []*client.Client, err error) {
	clients = make([]*client.Client, n)
	for i := range clients {
		if clients[i], err = e.Client(opts...); err != nil {
			return nil, err
		}
	}
	return clients, nil
}

// Key returns the Redis key for the example's datum called name. It is deleted
// when the run ends.
func (e *Env) Key(name string) string {
	key := e.prefix + "-data:" + name
	e.mu.Lock()
	defer e.mu.Unlock()
	e.keys[key] = true
	return key
}

// Write writes to the run's output.
func (e *Env) Write(p []byte) (int, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.out.Write(p)
}

// Printf prints to the run's output.
func (e *Env) Printf(format string, args ...any) { _, _ = fmt.Fprintf(e, format, args...) }

// Parallel runs work(0) to work(n-1) at once, waits for all, and returns the first error.
func Parallel(n int, work func(i int) error) error {
	errs := make(chan error, n)
	for i := range n {
		go func() { errs <- work(i) }()
	}
	var first error
	for range n {
		if err := <-errs; first == nil {
			first = err
		}
	}
	return first
}
