//go:build unix

package main

import (
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/internal/test/faultproxy"
	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/internal/test/testenv"
)

// idle keeps a script alive and quick to run its traps, but not for ever.
const idle = "echo ready; sleep 60 & wait"

// shortLease is a TTL or a hold limit that a test waits out. The command is told to stop
// when a third is left, so a third is all the delay that a busy machine may add.
const shortLease = 5 * time.Second

// witness gives p's whole family a pipe, and returns a check that all of it has ended.
func (p *proc) witness() (assertGone func()) {
	r, w, err := os.Pipe()
	require.NoError(p.t, err)
	p.ExtraFiles = []*os.File{w}
	p.start()
	require.NoError(p.t, w.Close())
	return func() {
		p.t.Helper()
		defer r.Close()
		require.NoError(p.t, r.SetReadDeadline(time.Now().Add(patience)))
		_, err := io.ReadAll(r)
		assert.NoError(p.t, err, "a process is still running")
	}
}

func TestRunPassesEverythingThrough(t *testing.T) {
	s := newSite(t)
	p := s.script("cat; echo complaint >&2; exit 7")
	p.Stdin = strings.NewReader("in\x00put")
	assert.Equal(t, "in\x00put", p.exits(7))
	assert.Equal(t, "complaint\n", p.err.String())
	assert.Equal(t, "$HOME|a b|*|--|-n|", s.baton("run", "job", "--", "printf", "%s|", "$HOME", "a b", "*", "--", "-n").exits(0))
	s.baton("run", "--", "-dash", "--", "true").exits(0)
	s.script("kill -KILL $$").exits(128 + 9)
	s.script("kill -INT $$").exits(128 + 2)
	s.assertFree("job")
}

func TestRunWithCommandThatCannotRun(t *testing.T) {
	s := newSite(t)
	s.write("plain", "true", 0o600)
	s.write("garbage", "\x00\x01", 0o700)
	s.baton("run", "job", "--", "./garbage").fails(exitCannotRun, "exec format error")
	s.assertFree("job")
	s.hold("job") // these must not wait for it
	s.baton("run", "job", "--", "no-such-command").fails(exitNotFound, "not found")
	s.baton("run", "job", "--", "echo hi").fails(exitNotFound, "sh -c")
	s.baton("run", "job", "--", "./missing").fails(exitNotFound, "no such file")
	s.baton("run", "job", "--", "./plain").fails(exitCannotRun, "permission denied")
}

func TestRunRenewsAndShowsItself(t *testing.T) {
	s := newSite(t)
	s.env = append(s.env, "BATON_FENCE=1")
	p := s.script(`echo "$BATON_FENCE."; read line`, "--ttl", shortLease.String(), "--content", "nightly")
	stdin, err := p.StdinPipe()
	require.NoError(t, err)
	p.says(".")
	time.Sleep(shortLease + time.Second/2)
	holders := s.info("job").Holders
	require.Len(t, holders, 1)
	assert.Equal(t, []any{p.Process.Pid, "sh", "nightly"}, []any{holders[0].PID, holders[0].Label, holders[0].Content})
	fmt.Fprintln(stdin)
	assert.Equal(t, fmt.Sprint(holders[0].Fence, ".\n"), p.exits(0))
}

func TestRunExcludesAndKeepsOrder(t *testing.T) {
	s := newSite(t)
	lease := s.hold("job")
	var procs []*proc
	for i := range 4 {
		procs = append(procs, s.script(fmt.Sprintf("printf '(%d' >>log; sleep 0.05; printf ')' >>log", i)).start())
		s.awaitWaiters("job", i+1)
	}
	require.NoError(t, lease.Unlock(t.Context()))
	for _, p := range procs {
		p.exits(0)
	}
	assert.Equal(t, "(0)(1)(2)(3)", s.command("cat", "log").exits(0))
}

func TestRunWhenBusy(t *testing.T) {
	s := newSite(t)
	s.hold("job", client.WithLabel("backup"))
	s.write("wait.yaml", "max_wait: 100ms\n", 0o600)
	for _, flags := range []string{"-n", "--nonblock", "-w 0", "-w 0.1", "--timeout 100ms", "-s -n", "--config wait.yaml"} {
		p := s.script("echo ran", strings.Fields(flags)...)
		p.fails(exitBusy, fmt.Sprintf(":%d (backup)", os.Getpid()))
		assert.Empty(t, p.out.String())
	}
	quiet := s.script("echo ran", "-n", "-q", "-E", "0")
	assert.Empty(t, quiet.exits(0)+quiet.err.String())
	assert.Empty(t, s.info("job").Waiters)
}

func TestRunSharedAndPermits(t *testing.T) {
	s := newSite(t)
	reader := s.script(idle, "-s").says("ready")
	s.script("true", "-n", "-s").exits(0)
	s.script("true", "-n", "-x").exits(exitBusy)
	require.NoError(t, reader.Process.Signal(syscall.SIGTERM))
	reader.exits(128 + 15)

	holder := s.script(idle, "--size", "3", "--permits", "2").says("ready")
	s.script("true", "-n", "--size", "3").exits(0)
	s.script("true", "-n", "--size", "3", "--permits", "2").exits(exitBusy)
	assert.Contains(t, s.baton("ls").exits(0), "permits 2/3")
	require.NoError(t, holder.Process.Signal(syscall.SIGTERM))
	holder.exits(128 + 15)
}

func TestRunMinHoldOutlastsTheCommand(t *testing.T) {
	s := newSite(t)
	s.write("baton.yaml", "min_hold: 1ms\n", 0o600)
	s.script("true", "--min-hold", "1h", "--config", "baton.yaml").exits(0)
	s.script("true", "-n").fails(exitBusy, "kept")
}

func TestRunForwardsSignals(t *testing.T) {
	s := newSite(t)
	for name, sig := range map[string]syscall.Signal{
		"TERM": syscall.SIGTERM, "INT": syscall.SIGINT, "HUP": syscall.SIGHUP, "QUIT": syscall.SIGQUIT, "USR1": syscall.SIGUSR1,
	} {
		p := s.script("trap 'exit 9' " + name + "; " + idle).says("ready")
		require.NoError(t, p.Process.Signal(sig))
		p.exits(9)
		s.assertFree("job")
	}
}

func TestRunKeepsSignalsIgnored(t *testing.T) {
	s := newSite(t)
	out := s.command("sh", "-c", `trap '' HUP; exec baton $FLAGS run job -- sh -c 'kill -HUP $$ $PPID; echo alive'`).exits(0)
	assert.Equal(t, "alive\n", out)
}

func TestSignalEndsTheWait(t *testing.T) {
	s := newSite(t)
	s.hold("job")
	p := s.script("echo ran").start()
	s.awaitWaiters("job", 1)
	require.NoError(t, p.Process.Signal(syscall.SIGTERM))
	assert.Empty(t, p.exits(128+15))
	assert.Empty(t, s.info("job").Waiters)
}

func TestRunStopsLeftoversBeforeReleasing(t *testing.T) {
	s := newSite(t)
	p := s.script(`(trap 'echo term' TERM; : >armed; sleep 60 & wait; sleep 60) & until [ -e armed ]; do sleep 0.01; done; exit 3`, "--grace", "2s")
	assertGone := p.witness()
	p.says("term")
	assert.Len(t, s.info("job").Holders, 1)
	p.fails(3, "left running")
	assertGone()
	s.assertFree("job")
}

func TestRunAtMaxHold(t *testing.T) {
	s := newSite(t)
	polite := s.script("trap 'echo term; exit 0' TERM; "+idle, "--max-hold", shortLease.String())
	polite.fails(exitLost, "stopped the command")
	assert.Contains(t, polite.out.String(), "term")
	s.assertFree("job")

	deaf := s.script("trap '' TERM; "+idle, "--max-hold", "1s", "--grace", "1h")
	assertGone := deaf.witness()
	deaf.fails(exitLost, "limit")
	assertGone()
}

func TestForcedReleaseKillsTheGroup(t *testing.T) {
	s := newSite(t)
	p := s.script("trap '' TERM; "+idle, "--ttl", "1h")
	assertGone := p.witness()
	p.says("ready")
	// A holder that has yet to subscribe, or is asking the server just then, gets no reason.
	rdb := harness.Redis(t).Client()
	harness.Eventually(t, "the holder has subscribed", func() bool { return len(rdb.PubSubChannels(t.Context(), s.prefix+"*").Val()) > 0 })
	s.awaitInfo("job", "the holder has settled", func(lock client.LockInfo) bool { return lock.Holders[0].Place != "" })
	s.baton("unlock", "job", "--force", "--reason", "stuck\x1b[2J").exits(0)
	assert.NotContains(t, p.fails(exitLost, "stuck"), "\x1b")
	assertGone()
}

// proxied returns a URL of the shared server that leads through a proxy.
func proxied(t *testing.T) (url string, proxy *faultproxy.Proxy) {
	proxy = testenv.NewProxy(t)
	addr, err := proxy.Listen(harness.Redis(t).Addr())
	require.NoError(t, err)
	return "redis://" + addr, proxy
}

func TestOutageStopsTheCommandBeforeItsSuccessorStarts(t *testing.T) {
	s := newSite(t)
	url, proxy := proxied(t)
	first := s.script("exec 2>&-; trap 'echo term >>log' TERM; echo ready; while :; do echo first >>log; sleep 0.01; done", "--ttl", shortLease.String(), "--redis", url)
	first.says("ready")
	second := s.script("echo second >>log; sleep 0.2").start()
	s.awaitWaiters("job", 1)
	proxy.Stall()
	first.fails(exitLost, "stopped the command")
	second.exits(0)
	assert.Equal(t, "first\nterm\nfirst\nsecond\n", s.command("uniq", "log").exits(0))
}

func TestOutageDuringTheWaitIsNotBusy(t *testing.T) {
	s := newSite(t)
	url, proxy := proxied(t)
	s.hold("job")
	p := s.script("true", "-w", "3", "-E", "0", "--redis", url).start()
	s.awaitWaiters("job", 1)
	proxy.Stall()
	p.fails(exitUnavailable, "does not answer")
}

func TestCommandDiesWithBaton(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux can do this")
	}
	s := newSite(t)
	// Baton passes a signal back only once it has tied the group to itself.
	p := s.script("trap '' TERM HUP IO; trap 'echo ready' USR1; sleep 60 & kill -USR1 $PPID; wait; wait")
	assertGone := p.witness()
	require.NoError(t, p.says("ready").Process.Kill())
	assertGone()
	p.exits(-1)
}

func TestAServersPauseIsNotBusy(t *testing.T) {
	t.Parallel()
	r := testenv.NewRedis(t)
	s := onRedis(t, r)
	s.hold("bystander")
	// A run that is slow to start may miss the pause, and then it succeeds.
	harness.Eventually(t, "a run meets a pause", func() bool {
		require.NoError(t, r.Client().FlushAll(t.Context()).Err())
		p := s.script("echo ran", "-w", "0.7", "-E", "0")
		if p.Run() == nil {
			require.Equal(t, "ran\n", p.out.String(), "a free lock passed for busy")
			return false
		}
		require.Equal(t, exitUnavailable, p.ProcessState.ExitCode())
		return strings.Contains(p.err.String(), "may have lost data")
	})
	assert.Equal(t, "ran\n", s.script("echo ran", "-n").exits(0))
}

func TestRivalsErrorsAreNotBlamedOnTheServer(t *testing.T) {
	for _, err := range []error{client.ErrQueueFull, client.ErrDeadlock} {
		assert.Equal(t, exit(exitBusy, err), (&server{}).failure(err))
	}
}
