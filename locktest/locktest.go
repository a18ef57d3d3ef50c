// Package locktest gives tests and examples locks with nothing to install.
//
// [NewMemory] keeps them in memory. It works with fake time, and loses a lock or
// fails on demand.
//
// [New], [Redis] and [Start] run an embedded Redis, for code that needs Redis too:
// a miniredis whose keys expire in real time. The server reads the real clock as
// each command arrives, and both TIME and expiry use that reading. So a key never
// expires early, and none expires in the middle of a script.
//
// It is one node with no replicas, access control or persistence. The cost of
// a command grows with the number of keys, so do not measure speed on it.
package locktest

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/client"
)

// info answers every INFO. It describes a primary that has been up for long and
// evicts nothing, so that clients do not wait for holders from before a restart.
const info = "# Server\r\n" +
	"run_id:1111111111111111111111111111111111111111\r\n" +
	"uptime_in_seconds:3600\r\n" +
	"\r\n# Memory\r\n" +
	"maxmemory:0\r\n" +
	"maxmemory_policy:noeviction\r\n" +
	"\r\n# Replication\r\n" +
	"role:master\r\n" +
	"connected_slaves:0\r\n" +
	"master_replid:2222222222222222222222222222222222222222\r\n" +
	"master_replid2:0000000000000000000000000000000000000000\r\n"

// Server is an embedded Redis on a loopback port. It is safe for concurrent use.
type Server struct {
	mini   *miniredis.Miniredis
	addr   string
	client *redis.Client

	conns   sync.Map   // the set of *server.Peer that are network connections
	clockMu sync.Mutex // keeps readings of the clock in order
}

// Start starts an empty server. The caller must Close it.
func Start() (*Server, error) {
	mini, err := miniredis.Run()
	if err != nil {
		return nil, fmt.Errorf("locktest: starting the server: %w", err)
	}
	s := &Server{mini: mini, addr: mini.Addr()}
	mini.ClockTTL(true)
	mini.Server().SetPreHook(s.intercept)
	s.client = redis.NewClient(&redis.Options{Addr: s.addr})
	return s, nil
}

// Redis starts an empty server and returns a client of it. Both are closed
// when the test ends.
func Redis(t testing.TB) *redis.Client {
	t.Helper()
	s, err := Start()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s.Client()
}

// New starts an empty server and returns a lock client of it. Both are closed
// when the test ends.
func New(t testing.TB, opts ...client.Option) *client.Client {
	t.Helper()
	c, err := client.New(Redis(t), opts...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// Addr returns the server's host and port.
func (s *Server) Addr() string { return s.addr }

// Client returns a client of the server, the same one each time.
func (s *Server) Client() *redis.Client { return s.client }

// Close closes the client, stops the server and drops its data. A second call
// does nothing.
func (s *Server) Close() {
	_ = s.client.Close() // fails only if it is closed already
	s.mini.Close()
}

// intercept moves the server's clock before a command from the network, and leaves
// any command but INFO to miniredis. Left to read the clock itself, miniredis
// would expire keys between two calls of one script, which Redis never does.
func (s *Server) intercept(peer *server.Peer, command string, _ ...string) (handled bool) {
	if _, known := s.conns.Load(peer); !known {
		// A connection starts with no state; a script's calls inherit some.
		if peer.Ctx != nil {
			return false
		}
		s.conns.Store(peer, struct{}{})
		peer.OnDisconnect(func() { s.conns.Delete(peer) })
	}
	if strings.EqualFold(command, "INFO") {
		peer.WriteBulk(info)
		return true
	}
	s.clockMu.Lock()
	defer s.clockMu.Unlock()
	s.mini.SetTime(time.Now())
	return false
}
