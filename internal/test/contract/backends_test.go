package contract

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/internal/test/faultproxy"
	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/internal/test/testenv"
	"github.com/batonlock/baton/locktest"
	"github.com/batonlock/baton/store"
	"github.com/batonlock/baton/store/mysqlstore"
	"github.com/batonlock/baton/store/redisstore"
)

// backend is one way to keep locks.
type backend struct {
	name string
	// polls says that waiters find their grant by asking, and that a holder hears
	// of a forced release only at its next renewal.
	polls bool
	// slow says that the server is too slow for the full size of a heavy test.
	slow   bool
	server func(testing.TB) *server
}

var (
	mini     = &backend{name: "miniredis", slow: true, server: harness.Share(startMini)}
	single   = &backend{name: "redis", server: harness.Share(startRedis)}
	polling  = &backend{name: "polling", polls: true, slow: true, server: single.server}
	cluster  = &backend{name: "cluster", server: harness.Share(startCluster)}
	sentinel = &backend{name: "sentinel", server: harness.Share(startSentinel)}
	sqlDB    = &backend{name: "mysql", polls: true, slow: true, server: harness.Share(startMySQL)}

	backends = []*backend{mini, single, polling, cluster, sentinel, sqlDB}
	// failFast leaves out the Sentinel set: go-redis takes about a minute to give
	// up on sentinels that it cannot reach.
	failFast = []*backend{mini, single, polling, cluster, sqlDB}
	pushing  = []*backend{mini, single, cluster, sentinel}
)

// It comes first, and so starts the servers side by side.
func TestEveryBackEndGrantsAFreeLock(t *testing.T) {
	for _, b := range backends {
		t.Run(b.name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, b, mutex)
			w.unlock(w.node().take(w.own))
		})
	}
}

func (b *backend) options(prefix string) []client.Option {
	opts := []client.Option{client.WithPrefix(prefix), client.WithTTL(longTTL)}
	if b == polling {
		opts = append(opts, client.WithPolling())
	}
	return opts
}

// address says how to reach a server, in a form that a child process can be given.
type address struct {
	Addrs []string
	// Master is set for a Sentinel set, and DSN for MySQL.
	Master, DSN string
}

// connection is a driver's pool, and the store on it.
type connection struct {
	store.Store
	io.Closer
	rdb redis.UniversalClient // nil for MySQL
}

// connect opens a pool with the driver's defaults, through proxy if that is not nil.
func (a address) connect(proxy *faultproxy.Proxy) (connection, error) {
	if a.DSN == "" {
		opts := &redis.UniversalOptions{Addrs: a.Addrs, MasterName: a.Master}
		if proxy != nil {
			opts.Dialer = proxy.Dial
		}
		rdb := redis.NewUniversalClient(opts)
		return connection{redisstore.New(rdb), rdb, rdb}, nil
	}
	cfg, err := mysql.ParseDSN(a.DSN)
	if err != nil {
		return connection{}, err
	}
	if cfg.Logger = (&mysql.NopLogger{}); proxy != nil {
		cfg.DialFunc = proxy.Dial
	}
	connector, err := mysql.NewConnector(cfg)
	if err != nil {
		return connection{}, err
	}
	db := sql.OpenDB(connector)
	db.SetMaxIdleConns(16)
	return connection{mysqlstore.New(db), db, nil}, nil
}

// server is a running back end, with one pool that clients without faults share.
type server struct {
	address
	connection
	// nodes are the Redis servers that hold data or subscriptions.
	nodes   []*redis.Client
	process io.Closer
	// spare has the prefixes that tests are done with.
	spare chan string
}

func newServer(process io.Closer, a address, conn connection, nodes ...*redis.Client) *server {
	return &server{a, conn, nodes, process, make(chan string, 10_000)}
}

func (s *server) Close() error { return errors.Join(s.connection.Close(), s.process.Close()) }

func share(process io.Closer, a address, nodes ...*redis.Client) (*server, error) {
	conn, err := a.connect(nil)
	return newServer(process, a, conn, nodes...), err
}

type closer func()

func (c closer) Close() error { c(); return nil }

func startMini() (*server, error) {
	s, err := locktest.Start()
	if err != nil {
		return nil, err
	}
	return share(closer(s.Close), address{Addrs: []string{s.Addr()}}, s.Client())
}

func startRedis() (*server, error) {
	r, err := testenv.StartRedis()
	if err != nil {
		return nil, err
	}
	return share(r, address{Addrs: []string{r.Addr()}}, r.Client())
}

func clientsOf(nodes []*testenv.Redis) (clients []*redis.Client) {
	for _, n := range nodes {
		clients = append(clients, n.Client())
	}
	return clients
}

func startCluster() (*server, error) {
	// A busy machine must not cause a failover.
	c, err := testenv.StartCluster()
	if err != nil {
		return nil, err
	}
	s, err := share(c, address{Addrs: c.Options().Addrs}, clientsOf(c.Nodes())...)
	for _, n := range s.nodes {
		err = errors.Join(err, n.ConfigSet(context.Background(), "cluster-node-timeout", "60000").Err())
	}
	return s, err
}

func startSentinel() (*server, error) {
	set, err := testenv.StartSentinel()
	if err != nil {
		return nil, err
	}
	s, err := share(set, address{Addrs: set.Options().SentinelAddrs, Master: testenv.MasterName}, clientsOf(set.Nodes())...)
	for _, n := range clientsOf(set.Sentinels()) { // nor here
		err = errors.Join(err, n.Do(context.Background(), "sentinel", "set", testenv.MasterName, "down-after-milliseconds", "60000").Err())
	}
	return s, err
}

func startMySQL() (*server, error) {
	m, err := testenv.StartMySQL("--max-connections=1000")
	if err != nil {
		return nil, err
	}
	d, err := m.CreateDatabase()
	if err == nil {
		err = mysqlstore.New(d.Open()).Migrate(context.Background())
	}
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return share(m, address{DSN: d.DSN()})
}

// private returns a back end on a Redis of the test's own, to stop or to measure.
func private(t *testing.T) (*backend, *testenv.Redis) {
	r := testenv.NewRedis(t)
	rdb := r.Client()
	s := newServer(r, address{Addrs: []string{r.Addr()}}, connection{redisstore.New(rdb), rdb, rdb}, rdb)
	return &backend{name: "redis", server: func(testing.TB) *server { return s }}, r
}
