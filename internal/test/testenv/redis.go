package testenv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/internal/test/faultproxy"
)

// Redis is one Redis or Valkey process, alone or as a node of a larger set.
type Redis struct {
	*process
	owner
	args    []string
	config  string // a file's first contents; only a sentinel needs one
	primary *Redis // whom to follow on start, if anyone
	// front, if not 0, is the port of a proxy at which other servers know this one.
	front int
}

// knownPort is the port at which other servers know r.
func (r *Redis) knownPort() int { return cmp.Or(r.front, r.port) }

// NewRedis is StartRedis for a test.
func NewRedis(t testing.TB, args ...string) *Redis {
	t.Helper()
	return forTest(t, func() (*Redis, error) { return StartRedis(args...) })
}

// StartRedis starts a server that saves nothing by itself. The arguments, such
// as "--maxmemory", "1mb", are added to its command line; they must leave its
// port and log alone.
func StartRedis(args ...string) (*Redis, error) {
	return startNode(&Redis{args: args})
}

func startNode(r *Redis) (*Redis, error) {
	program, err := findProgram("BATON_TEST_REDIS_SERVER", "redis-server", "valkey-server")
	if err != nil {
		return nil, err
	}
	ready := "eady to accept connections"
	if r.config != "" {
		ready = "+monitor"
	}
	if r.process, err = newProcess(program, ready); err != nil {
		return nil, err
	}
	if r.config != "" {
		err = os.WriteFile(r.configPath(), []byte(r.config), 0o600)
	}
	if err == nil {
		err = r.startOnFreePort(r.start)
	}
	if err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

func (r *Redis) configPath() string { return filepath.Join(r.dir, "sentinel.conf") }

func (r *Redis) start() error {
	// A sync through the disk starts at once; a diskless one waits for company.
	args := []string{"--save", "", "--repl-diskless-sync", "no"}
	if r.config != "" {
		args = []string{r.configPath(), "--sentinel"}
	}
	args = append(args, "--bind", host, "--port", strconv.Itoa(r.port))
	if r.primary != nil {
		args = append(args, "--replicaof", host, strconv.Itoa(r.primary.knownPort()))
	}
	return r.launch(append(args, r.args...))
}

// Close ends the server, its clients and the replicas added to it, and removes their files.
func (r *Redis) Close() error {
	r.closeAll()
	return r.destroy()
}

// Options returns new client options, with the password if "--requirepass" was given.
func (r *Redis) Options() *redis.Options {
	o := &redis.Options{Addr: r.Addr()}
	if i := slices.Index(r.args, "--requirepass"); i >= 0 {
		o.Password = r.args[i+1]
	}
	return o
}

// Client returns a new client with go-redis's defaults.
func (r *Redis) Client() *redis.Client { return own(&r.owner, redis.NewClient(r.Options())) }

// ClientVia returns a new client that connects through p.
func (r *Redis) ClientVia(p *faultproxy.Proxy) *redis.Client {
	o := r.Options()
	o.Dialer = p.Dial
	return own(&r.owner, redis.NewClient(o))
}

// Age waits until the server is old enough that a first lock is not delayed.
func (r *Redis) Age() error {
	const young = 3 // seconds
	return waitFor("the server to age", func() error {
		info, err := r.text("info", "server")
		if err != nil {
			return err
		}
		_, rest, _ := strings.Cut(info, "uptime_in_seconds:")
		var uptime int
		if _, err := fmt.Sscan(rest, &uptime); err != nil || uptime < young {
			return errors.Join(fmt.Errorf("it has been up for %d s", uptime), err)
		}
		return nil
	})
}

// Stop saves the data and shuts the server down. Restart brings both back.
func (r *Redis) Stop() error {
	if !r.running() {
		return nil
	}
	if !r.responsive() {
		if err := r.Resume(); err != nil {
			return err
		}
	}
	_, reply := r.do("shutdown", "save") // success shows as a broken connection
	return waitFor("shutdown", func() error {
		if r.running() {
			return errors.Join(errors.New("still running"), reply)
		}
		return nil
	})
}

// Restart stops the server if it runs, and starts it on the same port with
// whatever is on its disk. After Kill, that is only what it had saved.
func (r *Redis) Restart() error {
	if err := r.Stop(); err != nil {
		return err
	}
	return r.start()
}

// RestartEmpty kills the server if it runs, and starts it on the same port with no data.
func (r *Redis) RestartEmpty() error {
	r.Kill()
	for _, name := range []string{"dump.rdb", "appendonly.aof", "appendonlydir"} {
		if err := os.RemoveAll(filepath.Join(r.dir, name)); err != nil {
			return err
		}
	}
	return r.start()
}

// AddReplica starts a replica with the same arguments and waits until it is in step.
func (r *Redis) AddReplica() (*Redis, error) {
	args := r.args
	if password := r.Options().Password; password != "" {
		args = append(slices.Clone(args), "--masterauth", password)
	}
	replica, err := startNode(&Redis{args: args, primary: r})
	if err != nil {
		return nil, err
	}
	own(&r.owner, replica)
	return replica, waitFor("replication", func() error { return replica.follows(r) })
}

// Promote makes a replica a primary, for later restarts too.
func (r *Redis) Promote() error {
	r.primary = nil
	_, err := r.do("replicaof", "no", "one")
	return err
}

// follows returns nil if both sides agree that r is a synchronised replica of primary.
func (r *Redis) follows(primary *Redis) error {
	return errors.Join(
		r.says([]any{"info", "replication"}, fmt.Sprintf("master_port:%d\r", primary.knownPort()), "master_link_status:up"),
		primary.says([]any{"info", "replication"}, fmt.Sprintf("port=%d,state=online", r.port)),
	)
}

// says returns nil if the reply to the command holds every wanted string.
func (r *Redis) says(command []any, want ...string) error {
	reply, err := r.text(command...)
	if err != nil {
		return err
	}
	for _, w := range want {
		if !strings.Contains(reply, w) {
			return fmt.Errorf("%s: %v lacks %q:\n%s", r.Addr(), command, w, reply)
		}
	}
	return nil
}

// text is do with the reply printed; a list reads "[a b c]".
func (r *Redis) text(command ...any) (string, error) {
	reply, err := r.do(command...)
	return fmt.Sprint(reply), err
}

// do runs one command on a connection of its own, so that none lingers to
// disturb a test that counts them.
func (r *Redis) do(command ...any) (any, error) {
	o := r.Options()
	o.Protocol, o.MaxRetries, o.DialerRetries, o.DisableIdentity = 2, -1, 1, true
	c := redis.NewClient(o)
	defer func() { _ = c.Close() }()
	reply, err := c.Do(context.Background(), command...).Result()
	if err != nil {
		return nil, fmt.Errorf("%s: %v: %w", r.Addr(), command, err)
	}
	return reply, nil
}

func addrs(nodes []*Redis) []string {
	list := make([]string, len(nodes))
	for i, n := range nodes {
		list[i] = n.Addr()
	}
	return list
}

// live returns the nodes that are neither down nor paused.
func live(nodes []*Redis) []*Redis {
	return slices.DeleteFunc(slices.Clone(nodes), func(n *Redis) bool { return !n.responsive() })
}

// nodeAt returns the node whose port is in a server's reply.
func nodeAt(nodes []*Redis, port string) (*Redis, error) {
	for _, n := range nodes {
		if strconv.Itoa(n.knownPort()) == port {
			return n, nil
		}
	}
	return nil, fmt.Errorf("no node on port %q", port)
}
