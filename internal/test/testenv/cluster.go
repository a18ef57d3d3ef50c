package testenv

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/internal/test/faultproxy"
)

const slots = 16384

// Cluster is a Redis Cluster of primaries, usually three, with one replica each.
// Its methods name a shard by any key that hashes to it.
type Cluster struct {
	owner
	nodes []*Redis
	ids   map[*Redis]string
}

// NewCluster is StartCluster for a test.
func NewCluster(t testing.TB, args ...string) *Cluster {
	t.Helper()
	return forTest(t, func() (*Cluster, error) { return StartCluster(args...) })
}

// StartCluster forms a cluster that gives a node up after 1.5 s of silence.
// The arguments go to every node.
func StartCluster(args ...string) (*Cluster, error) { return startCluster(3, args) }

// NewClusterOf is [NewCluster] with another number of primaries.
func NewClusterOf(t testing.TB, shards int, args ...string) *Cluster {
	t.Helper()
	return forTest(t, func() (*Cluster, error) { return startCluster(shards, args) })
}

// NewOneNodeCluster returns a server that has every slot, and so stands for a hosted
// service that shows one address and holds a script to one slot.
func NewOneNodeCluster(t testing.TB, args ...string) *Redis {
	t.Helper()
	n := NewRedis(t, append([]string{"--cluster-enabled", "yes"}, args...)...)
	_, err := n.do(addSlots(0, slots)...)
	if err == nil {
		err = waitFor("the node to serve", func() error { return n.says([]any{"cluster", "info"}, "cluster_state:ok") })
	}
	if err != nil {
		t.Fatal(err)
	}
	return n
}

func addSlots(from, to int) []any {
	command := []any{"cluster", "addslots"}
	for slot := from; slot < to; slot++ {
		command = append(command, slot)
	}
	return command
}

func startCluster(shards int, args []string) (*Cluster, error) {
	c := &Cluster{ids: map[*Redis]string{}}
	if err := c.form(shards, args); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Cluster) form(shards int, args []string) error {
	args = append([]string{
		"--cluster-enabled", "yes",
		"--cluster-node-timeout", "1500",
		"--cluster-replica-validity-factor", "0",
		"--cluster-allow-replica-migration", "no",
		"--repl-ping-replica-period", "1", // a replica at offset 0 is hidden from clients
	}, args...)
	for i := range 2 * shards {
		n, err := StartRedis(args...)
		if err != nil {
			return err
		}
		own(&c.owner, n)
		if c.ids[n], err = n.text("cluster", "myid"); err != nil {
			return err
		}
		commands := [][]any{{"cluster", "set-config-epoch", i + 1}}
		if i < shards {
			commands = append(commands, addSlots(i*slots/shards, (i+1)*slots/shards))
		}
		for _, other := range c.nodes { // quicker than gossip
			commands = append(commands, []any{"cluster", "meet", host, other.port})
		}
		for _, command := range commands {
			if _, err := n.do(command...); err != nil {
				return err
			}
		}
		c.nodes = append(c.nodes, n)
	}
	for i, replica := range c.nodes[shards:] {
		err := waitFor("the nodes to meet", func() error {
			_, err := replica.do("cluster", "replicate", c.ids[c.nodes[i]])
			return err
		})
		if err != nil {
			return err
		}
	}
	return c.Settle()
}

// Close ends the nodes and the clients.
func (c *Cluster) Close() error {
	c.closeAll()
	return nil
}

// Nodes returns all the nodes, whatever their role or state.
func (c *Cluster) Nodes() []*Redis { return slices.Clone(c.nodes) }

// Options returns new client options.
func (c *Cluster) Options() *redis.ClusterOptions {
	return &redis.ClusterOptions{Addrs: addrs(c.nodes)}
}

// Client returns a new client with go-redis's defaults.
func (c *Cluster) Client() *redis.ClusterClient {
	return own(&c.owner, redis.NewClusterClient(c.Options()))
}

// ClientVia returns a new client that reaches every node through p.
func (c *Cluster) ClientVia(p *faultproxy.Proxy) *redis.ClusterClient {
	o := c.Options()
	o.Dialer = p.Dial
	return own(&c.owner, redis.NewClusterClient(o))
}

// Primary returns the node that serves key.
func (c *Cluster) Primary(key string) (*Redis, error) {
	s, err := c.shardOf(key)
	return s.primary, err
}

// Replica returns the replica of the node that serves key.
func (c *Cluster) Replica(key string) (*Redis, error) {
	s, err := c.shardOf(key)
	if err == nil && s.replica == nil {
		err = fmt.Errorf("the shard of %q has no replica", key)
	}
	return s.replica, err
}

// Failover swaps the primary of key with its replica, losing no write.
func (c *Cluster) Failover(key string) error {
	replica, err := c.Replica(key)
	if err != nil {
		return err
	}
	if _, err := replica.do("cluster", "failover"); err != nil {
		return err
	}
	if err := waitFor("the failover", func() error { return replica.says([]any{"role"}, "[master") }); err != nil {
		return err
	}
	// A node that was itself the primary moments ago can still hold writes back
	// from that failover, for several seconds.
	err = waitFor("the new primary to take writes", func() error {
		_, err := replica.do("eval", "return 1", 0)
		return err
	})
	if err != nil {
		return err
	}
	return c.Settle()
}

// KillPrimary kills the primary of key, waits until its replica has taken
// over, and returns the dead node.
func (c *Cluster) KillPrimary(key string) (*Redis, error) {
	primary, err := c.Primary(key)
	if err != nil {
		return nil, err
	}
	primary.Kill()
	return primary, c.Settle()
}

// RestartNode restarts n and waits until it has its place in the cluster again.
func (c *Cluster) RestartNode(n *Redis) error {
	if err := n.Restart(); err != nil {
		return err
	}
	return c.Settle()
}

// Settle waits until the live nodes agree on who serves each slot, those
// primaries are live, and every other live node is a replica in step.
func (c *Cluster) Settle() error { return waitFor("the cluster to settle", c.settled) }

func (c *Cluster) settled() error {
	agreed, err := c.layout()
	if err != nil {
		return err
	}
	nodes := live(c.nodes)
	for _, n := range nodes {
		if err := n.says([]any{"cluster", "info"}, "cluster_state:ok"); err != nil {
			return err
		}
		seen, err := c.layoutSeenBy(n)
		if err != nil {
			return err
		}
		if !maps.Equal(seen, agreed) {
			return fmt.Errorf("%s disagrees with the others", n.Addr())
		}
	}
	idle := nodes
	for _, s := range agreed {
		if !s.primary.responsive() {
			return fmt.Errorf("the primary %s is down", s.primary.Addr())
		}
		if s.replica != nil && s.replica.responsive() {
			if err := s.replica.follows(s.primary); err != nil {
				return err
			}
		}
		idle = slices.DeleteFunc(idle, func(n *Redis) bool { return n == s.primary || n == s.replica })
	}
	if len(idle) > 0 {
		return fmt.Errorf("%v have no role", addrs(idle))
	}
	return nil
}

type shard struct{ primary, replica *Redis }

type slotRange struct{ first, last int }

func (c *Cluster) anyLive() (*Redis, error) {
	nodes := live(c.nodes)
	if len(nodes) == 0 {
		return nil, errors.New("every node is down")
	}
	return nodes[0], nil
}

func (c *Cluster) layout() (map[slotRange]shard, error) {
	n, err := c.anyLive()
	if err != nil {
		return nil, err
	}
	return c.layoutSeenBy(n)
}

// layoutSeenBy reads CLUSTER NODES, whose lines are
// "id address flags primary-id ping pong epoch link slots...".
func (c *Cluster) layoutSeenBy(viewer *Redis) (map[slotRange]shard, error) {
	table, err := viewer.text("cluster", "nodes")
	if err != nil {
		return nil, err
	}
	rows := map[string][]string{}
	for line := range strings.Lines(table) {
		fields := strings.Fields(line)
		rows[fields[0]] = fields
	}
	replicaOf := map[string]*Redis{}
	for _, n := range c.nodes {
		row := rows[c.ids[n]]
		if row == nil {
			return nil, fmt.Errorf("%s does not know %s", viewer.Addr(), n.Addr())
		}
		if !strings.Contains(row[2], "fail") || !n.responsive() {
			replicaOf[row[3]] = n
		}
	}
	layout := map[slotRange]shard{}
	for _, n := range c.nodes {
		for _, field := range rows[c.ids[n]][8:] {
			from, to, isRange := strings.Cut(field, "-")
			if !isRange {
				to = from
			}
			first, err1 := strconv.Atoi(from)
			last, err2 := strconv.Atoi(to)
			if err1 == nil && err2 == nil { // otherwise the note of a migration
				layout[slotRange{first, last}] = shard{n, replicaOf[c.ids[n]]}
			}
		}
	}
	return layout, nil
}

// Slot returns the hash slot of key.
func (c *Cluster) Slot(key string) (int, error) {
	n, err := c.anyLive()
	if err != nil {
		return 0, err
	}
	slot, err := n.text("cluster", "keyslot", key)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(slot)
}

func (c *Cluster) shardOf(key string) (shard, error) {
	slot, err := c.Slot(key)
	if err != nil {
		return shard{}, err
	}
	layout, err := c.layout()
	if err != nil {
		return shard{}, err
	}
	for r, s := range layout {
		if r.first <= slot && slot <= r.last {
			return s, nil
		}
	}
	return shard{}, fmt.Errorf("nobody serves slot %d", slot)
}
