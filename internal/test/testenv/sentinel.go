package testenv

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/internal/test/faultproxy"
)

// MasterName is the name under which the sentinels know their primary.
const MasterName = "baton"

const sentinelCount = 3

// SentinelShape describes a set other than the usual one.
type SentinelShape struct {
	Replicas int
	// Front, if set, carries all traffic to the first primary that goes to the address
	// which the sentinels give: theirs, the replicas' and the clients'.
	Front *faultproxy.Proxy
}

// Sentinel is a primary and its replicas, usually two, watched by three sentinels.
type Sentinel struct {
	owner
	nodes     []*Redis
	sentinels []*Redis
}

// NewSentinel is StartSentinel for a test.
func NewSentinel(t testing.TB, args ...string) *Sentinel {
	t.Helper()
	return forTest(t, func() (*Sentinel, error) { return StartSentinel(args...) })
}

// StartSentinel starts a set that gives its primary up after 1.5 s of silence.
// The arguments go to the data nodes.
func StartSentinel(args ...string) (*Sentinel, error) {
	return startSentinel(SentinelShape{Replicas: 2}, args)
}

// NewSentinelOf is [NewSentinel] for a set of another shape.
func NewSentinelOf(t testing.TB, shape SentinelShape, args ...string) *Sentinel {
	t.Helper()
	return forTest(t, func() (*Sentinel, error) { return startSentinel(shape, args) })
}

func startSentinel(shape SentinelShape, args []string) (*Sentinel, error) {
	s := &Sentinel{}
	if err := s.form(shape, args); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Sentinel) form(shape SentinelShape, args []string) error {
	primary, err := StartRedis(args...)
	if err != nil {
		return err
	}
	s.nodes = append(s.nodes, own(&s.owner, primary))
	if shape.Front != nil {
		front, err := shape.Front.Listen(primary.Addr())
		if err != nil {
			return err
		}
		primary.front = int(netip.MustParseAddrPort(front).Port())
	}
	for range shape.Replicas {
		replica, err := primary.AddReplica()
		if err != nil {
			return err
		}
		s.nodes = append(s.nodes, replica)
	}
	config := fmt.Sprintf(`sentinel monitor %[1]s %[2]s %[3]d 2
sentinel down-after-milliseconds %[1]s 1500
sentinel failover-timeout %[1]s 4000
sentinel parallel-syncs %[1]s %[4]d
`, MasterName, host, primary.knownPort(), shape.Replicas)
	for range sentinelCount {
		n, err := startNode(&Redis{config: config})
		if err != nil {
			return err
		}
		s.sentinels = append(s.sentinels, own(&s.owner, n))
	}
	return s.Settle()
}

// Close ends the nodes, the sentinels and the clients.
func (s *Sentinel) Close() error {
	s.closeAll()
	return nil
}

// Nodes returns the data nodes, whatever their role or state.
func (s *Sentinel) Nodes() []*Redis { return slices.Clone(s.nodes) }

// Sentinels returns the three sentinel processes.
func (s *Sentinel) Sentinels() []*Redis { return slices.Clone(s.sentinels) }

// Options returns new client options.
func (s *Sentinel) Options() *redis.FailoverOptions {
	return &redis.FailoverOptions{MasterName: MasterName, SentinelAddrs: addrs(s.sentinels)}
}

// Client returns a new failover client with go-redis's defaults.
func (s *Sentinel) Client() *redis.Client {
	return own(&s.owner, redis.NewFailoverClient(s.Options()))
}

// ClientVia returns a new failover client that reaches nodes and sentinels
// through p. Its subscription to a sentinel counts among p's subscribers.
func (s *Sentinel) ClientVia(p *faultproxy.Proxy) *redis.Client {
	o := s.Options()
	o.Dialer = p.Dial
	return own(&s.owner, redis.NewFailoverClient(o))
}

// Primary returns the node that all live sentinels name, and an error while they differ.
func (s *Sentinel) Primary() (*Redis, error) {
	var ports []string
	for _, n := range live(s.sentinels) {
		reply, err := n.text("sentinel", "get-master-addr-by-name", MasterName)
		if err != nil {
			return nil, err
		}
		_, port, _ := strings.Cut(strings.Trim(reply, "[]"), " ")
		ports = append(ports, port)
	}
	if ports = slices.Compact(ports); len(ports) != 1 {
		return nil, fmt.Errorf("the sentinels name the ports %v", ports)
	}
	return nodeAt(s.nodes, ports[0])
}

// Replicas returns the data nodes other than the primary.
func (s *Sentinel) Replicas() ([]*Redis, error) {
	primary, err := s.Primary()
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(s.Nodes(), func(n *Redis) bool { return n == primary }), nil
}

// Failover has a sentinel promote a replica, and returns when clients are sent
// there. As in production, the old primary goes on accepting writes until the
// sentinels demote it, some 10 s later. Settle waits for that; RestartNode is quicker.
func (s *Sentinel) Failover() error {
	old, err := s.settle()
	if err != nil {
		return err
	}
	err = waitFor("a sentinel to begin the failover", func() error {
		_, err := live(s.sentinels)[0].do("sentinel", "failover", MasterName)
		return err
	})
	if err != nil {
		return err
	}
	return s.awaitSuccessor(old)
}

// KillPrimary kills the primary, waits until a replica has taken over, and
// returns the dead node.
func (s *Sentinel) KillPrimary() (*Redis, error) {
	old, err := s.settle()
	if err != nil {
		return nil, err
	}
	old.Kill()
	return old, s.awaitSuccessor(old)
}

func (s *Sentinel) awaitSuccessor(old *Redis) error {
	return waitFor("a new primary", func() error {
		primary, err := s.Primary()
		if err != nil {
			return err
		}
		if primary == old {
			return fmt.Errorf("%s is still the primary", old.Addr())
		}
		// The leader names the successor early, but tells clients only when it has finished.
		return s.allSentinelsSay(fmt.Sprintf(" port %d ", primary.knownPort()))
	})
}

// RestartNode restarts a data node, as a replica unless it is still the
// primary, and waits for the set to settle.
func (s *Sentinel) RestartNode(n *Redis) error {
	primary, err := s.Primary()
	if err != nil {
		return err
	}
	n.primary = primary
	if n == primary {
		n.primary = nil
	}
	if err := n.Restart(); err != nil {
		return err
	}
	return s.Settle()
}

// Settle waits until the live sentinels know each other and agree on a live
// primary, and every other live node is its replica and in step.
func (s *Sentinel) Settle() error {
	_, err := s.settle()
	return err
}

func (s *Sentinel) settle() (primary *Redis, err error) {
	err = waitFor("the sentinels to settle", func() error {
		if primary, err = s.Primary(); err != nil {
			return err
		}
		if !primary.responsive() {
			return fmt.Errorf("the primary %s is down", primary.Addr())
		}
		for _, n := range live(s.nodes) {
			if n == primary {
				continue
			}
			if err := n.follows(primary); err != nil {
				return err
			}
		}
		return s.allSentinelsSay(" flags master ",
			fmt.Sprintf("num-slaves %d ", len(s.nodes)-1), fmt.Sprintf("num-other-sentinels %d ", sentinelCount-1))
	})
	return primary, err
}

func (s *Sentinel) allSentinelsSay(want ...string) error {
	for _, n := range live(s.sentinels) {
		if err := n.says([]any{"sentinel", "master", MasterName}, want...); err != nil {
			return err
		}
	}
	return nil
}
