package faultproxy_test

import (
	"bufio"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/batonlock/baton/internal/test/faultproxy"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	long      = 10 * time.Second
	short     = 50 * time.Millisecond
	subscribe = "*2\r\n$9\r\nsubscribe\r\n$1\r\nc\r\n"
)

// rig is a proxy in front of a server that records lines and echoes them.
type rig struct {
	*faultproxy.Proxy
	t        *testing.T
	addr     string
	received chan string
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	r := &rig{Proxy: faultproxy.New(), t: t, addr: ln.Addr().String(), received: make(chan string, 100)}
	var wg sync.WaitGroup
	wg.Go(func() {
		for c, err := ln.Accept(); err == nil; c, err = ln.Accept() {
			wg.Go(func() {
				for lines := bufio.NewReader(c); ; {
					line, err := lines.ReadString('\n')
					if err != nil || line == "quit\n" {
						_ = c.Close()
						return
					}
					r.received <- line
					_, _ = io.WriteString(c, line)
				}
			})
		}
	})
	t.Cleanup(func() {
		r.Close()
		assert.NoError(t, ln.Close())
		wg.Wait()
	})
	return r
}

func (r *rig) dial() net.Conn {
	c, err := r.Dial(r.t.Context(), "tcp", r.addr)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = c.Close() })
	return c
}

func (r *rig) send(c net.Conn, text string) {
	_, err := io.WriteString(c, text)
	require.NoError(r.t, err)
}

func (r *rig) read(c net.Conn, n int, within time.Duration) (string, error) {
	require.NoError(r.t, c.SetReadDeadline(time.Now().Add(within)))
	buf := make([]byte, n)
	_, err := io.ReadFull(c, buf)
	return string(buf), err
}

func (r *rig) expect(c net.Conn, text string) {
	r.t.Helper()
	got, err := r.read(c, len(text), long)
	require.NoError(r.t, err)
	require.Equal(r.t, text, got)
}

func (r *rig) echoes(c net.Conn, text string) {
	r.t.Helper()
	r.send(c, text)
	r.expect(c, text)
}

func (r *rig) isSilent(c net.Conn) {
	r.t.Helper()
	_, err := r.read(c, 1, short)
	require.ErrorIs(r.t, err, os.ErrDeadlineExceeded)
}

func (r *rig) isClosed(c net.Conn) {
	r.t.Helper()
	_, err := r.read(c, 1, long)
	require.Error(r.t, err)
	require.NotErrorIs(r.t, err, os.ErrDeadlineExceeded)
}

func TestForwardsAndCounts(t *testing.T) {
	r := newRig(t)
	c := r.dial()
	assert.Equal(t, r.addr, c.RemoteAddr().String())
	r.echoes(c, "a\n")
	r.echoes(c, "b\n")
	assert.Equal(t, faultproxy.Stats{Requests: 2, RoundTrips: 2, Accepted: 1, Open: 1}, r.Stats())

	r.echoes(c, strings.Repeat("x", 1<<20)+"\n")
	r.send(c, "quit\n")
	r.isClosed(c)
	assert.Zero(t, r.Stats().Open)
}

func TestCutClosesAndRefusesUntilRestore(t *testing.T) {
	r := newRig(t)
	addr, err := r.Listen(r.addr)
	require.NoError(t, err)
	viaListener := func() net.Conn {
		c, err := net.Dial("tcp", addr)
		require.NoError(t, err)
		t.Cleanup(func() { _ = c.Close() })
		return c
	}
	c := r.dial()

	r.Cut()
	r.isClosed(c)
	r.isClosed(viaListener())
	_, err = r.Dial(t.Context(), "tcp", r.addr)
	require.ErrorIs(t, err, syscall.ECONNREFUSED)

	r.Restore()
	r.echoes(r.dial(), "a\n")
	r.echoes(viaListener(), "b\n")
}

func TestStallDeliversOnRestore(t *testing.T) {
	r := newRig(t)
	c := r.dial()
	r.Stall()
	r.send(c, "a\n")
	r.isSilent(c)
	r.send(c, "b\n")
	assert.Empty(t, r.received)
	r.Restore()
	r.expect(c, "a\nb\n")
}

func TestBlackholeSparesNewConnections(t *testing.T) {
	r := newRig(t)
	c := r.dial()
	r.Blackhole()
	r.send(c, "a\n")
	r.Restore()
	r.isSilent(c)
	assert.Empty(t, r.received)
	r.echoes(r.dial(), "b\n")
}

func TestLostReplyFollowsAnExecutedRequest(t *testing.T) {
	r := newRig(t)
	closing := r.LoseReply(faultproxy.Contains("EVAL", "k"))
	silent := r.LoseReplySilently(faultproxy.Contains("eval"))
	first, second := r.dial(), r.dial()
	r.echoes(first, "get k\n")

	r.send(first, "eval k\n")
	r.isClosed(first)
	<-closing.Sprung()
	r.send(second, "eval k\n")
	<-silent.Sprung()
	r.isSilent(second)

	assert.Len(t, r.received, 3)
	r.echoes(r.dial(), "eval k\n")
}

func TestHeldRequestArrivesAfterItsSenderLeft(t *testing.T) {
	r := newRig(t)
	trap := r.HoldRequest(faultproxy.Contains("late"))
	c := r.dial()
	r.send(c, "late\n")
	<-trap.Sprung()
	require.NoError(t, c.Close())

	r.echoes(r.dial(), "early\n")
	trap.Release()
	assert.Equal(t, "early\n", <-r.received)
	assert.Equal(t, "late\n", <-r.received)
}

func TestSubscriberFaultsSpareOtherConnections(t *testing.T) {
	r := newRig(t)
	plain, sub := r.dial(), r.dial()
	r.echoes(plain, "*2\r\n$3\r\nget\r\n$9\r\nsubscribe\r\n")
	r.echoes(sub, subscribe)
	assert.Equal(t, 1, r.KillSubscribers())
	r.isClosed(sub)

	sub = r.dial()
	r.echoes(sub, subscribe)
	r.SilenceSubscribers()
	for _, c := range []net.Conn{sub, r.dial()} {
		r.send(c, subscribe)
		r.isSilent(c)
	}
	r.echoes(plain, "a\n")

	r.Restore()
	r.echoes(r.dial(), subscribe)
}

func TestDelayIsAddedToARoundTrip(t *testing.T) {
	r := newRig(t)
	c := r.dial()
	r.SetDelay(short)
	start := time.Now()
	r.echoes(c, "a\n")
	assert.GreaterOrEqual(t, time.Since(start), short)

	r.SetDelay(time.Hour) // Close must not wait for it
	r.send(c, "b\n")
	r.isSilent(c)
}
