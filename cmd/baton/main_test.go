//go:build unix

package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/internal/test/testenv"
	"github.com/batonlock/baton/locktest"
)

const patience = harness.Patience

// patient gives a command time enough for a busy machine. A test of a silent server
// overrides it.
var patient = "--server-timeout=" + patience.String()

// binary is the command, which the tests share.
var binary string

func TestMain(m *testing.M) {
	// Under nohup the tests' commands would inherit an ignored signal, which no shell can trap.
	if signal.Ignored(syscall.SIGHUP) {
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	}
	dir, err := os.MkdirTemp("", "baton")
	if err == nil {
		binary = filepath.Join(dir, "baton")
		err = harness.Build(".", ".", binary)
	}
	code := 1
	if err != nil {
		fmt.Println(err)
	} else {
		code = harness.Run(m, harness.Size(32, 16))
	}
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

// site is a folder and an environment to run baton in, and a client of the same locks.
type site struct {
	testing.TB
	*client.Client
	dir string
	env []string
	// prefix, if set, is given to every command.
	prefix string
}

// bare returns a site with only the given variables of Baton's.
func bare(t testing.TB, env ...string) *site {
	path := filepath.Dir(binary) + ":" + os.Getenv("PATH")
	return &site{TB: t, dir: t.TempDir(), env: append(env, "PATH="+path, "GORACE=atexit_sleep_ms=0 halt_on_error=1")}
}

// onRedis returns a site on a server of the test's own.
func onRedis(t testing.TB, r *testenv.Redis) *site {
	return bare(t, "BATON_REDIS_URL=redis://"+r.Addr()).with(client.New(r.Client()))
}

// newSite returns a site on the shared server.
func newSite(t *testing.T) *site {
	t.Parallel()
	shared := harness.Redis(t)
	prefix := rand.Text()
	s := bare(t, "BATON_REDIS_URL=redis://"+shared.Addr(), "FLAGS="+patient+" --prefix="+prefix)
	s.prefix = prefix
	return s.with(client.New(shared.Client(), client.WithPrefix(prefix)))
}

func (s *site) with(c *client.Client, err error) *site {
	require.NoError(s, err)
	s.Client = c
	s.Cleanup(func() { _ = c.Close() })
	return s
}

// buffer is output that can be read while it is written.
type buffer struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.Write(p)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.String()
}

// proc is a program in a session of its own, away from the developer's terminal.
type proc struct {
	*exec.Cmd
	t        testing.TB
	out, err buffer
}

func (s *site) command(program string, args ...string) *proc {
	ctx, cancel := context.WithTimeout(s.Context(), 2*patience)
	s.Cleanup(cancel)
	p := &proc{Cmd: exec.CommandContext(ctx, program, args...), t: s.TB}
	p.Dir, p.Env, p.Stdout, p.Stderr, p.WaitDelay = s.dir, s.env, &p.out, &p.err, patience
	p.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return p
}

func (s *site) baton(args ...string) *proc {
	if s.prefix != "" {
		args = slices.Insert(args, 1, "--prefix", s.prefix)
	}
	args = slices.Insert(args, 0, patient)
	return s.command(binary, args...)
}

// script is baton running a shell script under the lock "job".
func (s *site) script(script string, flags ...string) *proc {
	return s.baton(slices.Concat([]string{"run", "job"}, flags, []string{"--", "sh", "-c", script})...)
}

func (p *proc) start() *proc {
	require.NoError(p.t, p.Start())
	return p
}

// says waits until the program has printed text.
func (p *proc) says(text string) *proc {
	p.t.Helper()
	if p.Process == nil {
		p.start()
	}
	require.EventuallyWithT(p.t, func(c *assert.CollectT) {
		assert.Contains(c, p.out.String(), text, p.err.String())
	}, patience, 5*time.Millisecond)
	return p
}

// exits waits for the program to end with status, and returns its output.
func (p *proc) exits(status int) string {
	p.t.Helper()
	if p.Process == nil {
		p.start()
	}
	_ = p.Wait()
	require.Equal(p.t, status, p.ProcessState.ExitCode(), "%v\n%s%s", p.Args, p.out.String(), p.err.String())
	return p.out.String()
}

// fails is exits for a failure, which must be one line that has text.
func (p *proc) fails(status int, text string) string {
	p.t.Helper()
	p.exits(status)
	assert.Regexp(p.t, `^baton: [^\n]+\n$`, p.err.String())
	assert.Contains(p.t, p.err.String(), text)
	return p.err.String()
}

func (s *site) hold(name string, opts ...client.LockOption) *client.Lease {
	lease, err := s.Lock(s.Context(), name, opts...)
	require.NoError(s, err)
	return lease
}

// queue adds a waiter for name, as the nth.
func (s *site) queue(name string, nth int) {
	go func() { _, _ = s.Lock(s.Context(), name, client.WithFairWindow(0)) }()
	s.awaitWaiters(name, nth)
}

func (s *site) info(name string) client.LockInfo {
	info, err := s.Inspect(s.Context(), name)
	assert.NoError(s, err)
	return info
}

func (s *site) awaitWaiters(name string, n int) {
	s.Helper()
	require.Eventually(s, func() bool { return len(s.info(name).Waiters) == n }, patience, 5*time.Millisecond)
}

func (s *site) assertFree(name string) {
	s.Helper()
	assert.Equal(s, client.LockInfo{Name: name}, s.info(name))
}

func (s *site) write(name, text string, mode os.FileMode) {
	require.NoError(s, os.WriteFile(filepath.Join(s.dir, name), []byte(text), mode))
}

func TestUsage(t *testing.T) {
	s := newSite(t)
	s.write("bad.yaml", "ttl: 10s\nmax_wait: 5\n", 0o600)
	for args, text := range map[string]string{
		"run x":                                "NAME [flags] -- COMMAND",
		"run x true":                           "NAME [flags] -- COMMAND",
		"run -- echo hi":                       "NAME [flags] -- COMMAND",
		"run x --permits 2 -- true":            "--size",
		"run x --size 0 -- true":               "the size is 0",
		"run x -s --size 2 -- true":            "shared",
		"run x -n -w 1 -- true":                "no-wait",
		"run x -w soon -- true":                "want seconds",
		"run x --max-hold 5 -- true":           "missing unit",
		"run x --ttl 1ms -- true":              "under 10ms",
		"run x -E 256 -- true":                 "out of range",
		"ls --config bad.yaml":                 "bad.yaml: line 2: max_wait: 5 has no unit",
		"ls --config none.yaml":                "none.yaml",
		"ls [":                                 "bad pattern",
		"ls --tls-ca ca.pem":                   "rediss://",
		"ls --redis=":                          "no server",
		"inspect":                              "baton inspect --help",
		"inspect --quoted x":                   "double quotes",
		"unlock x":                             "--force",
		"unlock x --force --fence 0":           "not a fence",
		"top -i 0":                             "--interval",
		"migrate":                              "for MySQL",
		"inspect " + strings.Repeat("x", 1025): "over 1024",
	} {
		s.baton(strings.Fields(args)...).fails(exitUsage, text)
	}
	bare(t).baton("ls").fails(exitUsage, "BATON_REDIS_URL")
	bare(t).baton("inspcet").fails(exitUsage, "Did you mean this? inspect")
	bare(t, "BATON_REDIS_URL=x", "BATON_MYSQL_DSN=y").baton("ls").fails(exitUsage, "choose one")
}

// It is not parallel, since a completion gives up after a second, whatever the flags say.
func TestCompletion(t *testing.T) {
	rdb := locktest.Redis(t)
	s := bare(t, "BATON_REDIS_URL=redis://"+rdb.Options().Addr).with(client.New(rdb))
	for _, name := range []string{"sku:1", "sku:2", "sku:$x", "sku:\n", "other"} {
		s.hold(name)
	}
	p := s.baton("inspect", "sku")
	p.Args = slices.Insert(p.Args, 1, "__complete")
	assert.Equal(t, "sku:1\nsku:2\n:4\n", p.exits(0))
	assert.Contains(t, bare(t).baton("completion", "bash").exits(0), "__start_baton")
}
