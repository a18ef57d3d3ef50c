package redisstore

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// reloadEvery is about the least time between two looks at a cluster's slot map.
const reloadEvery = 200 * time.Millisecond

var errNoPrimary = errors.New("no node of the cluster serves the lock's slot")

// routes says which node serves each tag. With a plain client, one node serves all.
type routes struct {
	primaries [tags]atomic.Pointer[node]
	mapped    atomic.Bool

	mu    sync.Mutex
	nodes map[string]*node
	// options has an entry for each node of the last map, replicas included.
	options map[string]*redis.Options
	// load is the latest look at the map. loadTimeout is for each node that it asks.
	load        *load
	loadTimeout time.Duration
}

type load struct {
	done chan struct{}
	// These are set before done is closed.
	err  error
	next time.Time
}

func (s *session) initRoutes() {
	s.nodes = map[string]*node{}
	s.options = map[string]*redis.Options{}
	s.loadTimeout = minPatience
	if s.driver.plain == nil {
		return
	}
	n := s.newNode("", ownOptions(s.driver.plain.Options()))
	s.nodes[n.addr] = n
	for tag := range tags {
		s.primaries[tag].Store(n)
	}
	s.mapped.Store(true)
}

func (s *session) allNodes() []*node {
	s.routes.mu.Lock()
	defer s.routes.mu.Unlock()
	return slices.Collect(maps.Values(s.nodes))
}

// serving returns the nodes that have a tag.
func (s *session) serving() (nodes []*node) {
	seen := map[*node]bool{nil: true}
	for tag := range tags {
		if n := s.primaries[tag].Load(); !seen[n] {
			seen[n] = true
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// patience is the longest of any node.
func (s *session) patience() time.Duration {
	patience := minPatience
	for _, n := range s.allNodes() {
		patience = max(patience, n.patience())
	}
	return patience
}

func (s *session) optionsAt(addr string) *redis.Options {
	s.routes.mu.Lock()
	o := s.options[addr]
	s.routes.mu.Unlock()
	if o != nil {
		return o
	}
	o = s.driver.nodeOptions(addr)
	s.routes.mu.Lock()
	defer s.routes.mu.Unlock()
	s.options[addr] = o
	return o
}

func (s *session) nodeAt(addr string) *node {
	o := s.optionsAt(addr)
	s.routes.mu.Lock()
	defer s.routes.mu.Unlock()
	if s.nodes[addr] == nil {
		s.nodes[addr] = s.newNode(addr, o)
	}
	return s.nodes[addr]
}

// moved follows a MOVED. Other tags have probably moved too.
func (s *session) moved(tag int, to *node) {
	if s.primaries[tag].Swap(to) != to {
		s.rehome()
		s.raiseDoubt()
	}
	s.refresh(nil)
}

// awaitMap returns nil once the slot map has been loaded.
func (s *session) awaitMap(ctx context.Context) error {
	if s.mapped.Load() {
		return nil
	}
	l := s.refresh(nil)
	select {
	case <-l.done:
		return l.err
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(takeLimit):
		return errNoConnection
	}
}

// refresh has a cluster's map loaded again, from a node other than suspect, unless
// that has just been done. It returns the latest load without waiting for it.
func (s *session) refresh(suspect *node) *load {
	if s.driver.cluster == nil {
		return nil
	}
	s.routes.mu.Lock()
	defer s.routes.mu.Unlock()
	if l := s.load; l != nil && (l.next.IsZero() || time.Now().Before(l.next)) {
		return l
	}
	seeds := slices.Concat(s.driver.cluster.Options().Addrs, slices.Collect(maps.Keys(s.options)))
	slices.Sort(seeds)
	seeds = slices.Compact(seeds)
	if suspect != nil && len(seeds) > 1 {
		seeds = slices.DeleteFunc(seeds, func(addr string) bool { return addr == suspect.addr })
	}
	s.load = &load{done: make(chan struct{})}
	go s.reload(s.load, seeds, s.loadTimeout)
	return s.load
}

func (s *session) reload(l *load, seeds []string, timeout time.Duration) {
	defer close(l.done)
	began := time.Now()
	err := s.loadMap(seeds, timeout)

	s.routes.mu.Lock()
	defer s.routes.mu.Unlock()
	l.err = dialError(err)
	l.next = time.Now().Add(reloadEvery/2 + rand.N(reloadEvery))
	switch {
	case timedOut(err):
		s.loadTimeout = min(2*timeout, maxPatience)
	case err == nil && time.Since(began) < minPatience:
		s.loadTimeout = minPatience
	}
}

// loadMap has go-redis find the primaries, with a client that lasts only for that.
func (s *session) loadMap(seeds []string, timeout time.Duration) error {
	user := s.driver.cluster.Options()
	finder := redis.NewClusterClient(&redis.ClusterOptions{
		Addrs: seeds, ClusterSlots: user.ClusterSlots, TLSConfig: user.TLSConfig,
		DisableRoutingPolicies: true, MaintNotificationsConfig: noMaintenance(), OTelRecorder: unrecorded{},
		NewClient: func(node *redis.Options) *redis.Client {
			o := *s.optionsAt(node.Addr)
			o.NodeAddress = node.Addr // Addr is the user's to change
			o.DialTimeout = timeout
			o.ReadTimeout = timeout
			return redis.NewClient(&o)
		},
	})
	defer finder.Close()
	ctx, cancel := context.WithTimeout(context.Background(), dialLimit)
	defer cancel()

	var members sync.Map
	err := finder.ForEachShard(ctx, func(_ context.Context, member *redis.Client) error {
		members.Store(member.Options().NodeAddress, true)
		return nil
	})
	if err != nil {
		return err
	}
	changed := false
	for tag := range tags {
		// A tag whose primary has failed stays there until it has another.
		if primary, err := finder.MasterForKey(ctx, tagText[tag]); err == nil {
			n := s.nodeAt(primary.Options().NodeAddress)
			old := s.primaries[tag].Swap(n)
			changed = changed || old != nil && old != n
		}
	}
	s.adoptMap(&members)
	if changed {
		s.raiseDoubt()
	}
	return nil
}

// adoptMap lets go of the nodes that serve no tag, and of the addresses that are
// not among the cluster's members.
func (s *session) adoptMap(members *sync.Map) {
	serving := s.serving()
	var former []*node
	s.routes.mu.Lock()
	for addr, n := range s.nodes {
		if !slices.Contains(serving, n) {
			former = append(former, n)
			delete(s.nodes, addr)
		}
	}
	maps.DeleteFunc(s.options, func(addr string, _ *redis.Options) bool {
		_, member := members.Load(addr)
		return !member
	})
	s.routes.mu.Unlock()

	if len(serving) > 1 && !s.surveyed.Load() {
		s.settle(true)
	}
	s.mapped.Store(true)
	s.rehome()
	for _, n := range former {
		n.close()
		n.abandon()
	}
}
