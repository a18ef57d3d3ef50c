package main

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/batonlock/baton/internal/test/testenv"
)

type serverKind string

const (
	redisServer      serverKind = ""
	redisWithReplica serverKind = "Redis with a replica"
	redisCluster     serverKind = "Redis Cluster"
	redisSentinel    serverKind = "Redis with Sentinel"
	mariaDB          serverKind = "MariaDB"
	// mariaDBUnsynced does not wait for the disk, so a crash can lose a lock.
	mariaDBUnsynced serverKind = "MariaDB with unsynced commits"
)

// A server is a running server or set of servers, on loopback.
type server struct {
	endpoint
	io.Closer
	process  pauser            // of one Redis, or of MariaDB
	node     *testenv.Redis    // if it is one Redis
	sentinel *testenv.Sentinel // if it is a Sentinel set
}

type pauser interface {
	Pause() error
	Resume() error
}

// stall freezes p for d.
func stall(ctx context.Context, p pauser, d time.Duration) error {
	if err := p.Pause(); err != nil {
		return err
	}
	return errors.Join(sleep(ctx, d), p.Resume())
}

// A starter starts servers. It keeps one Redis ahead of need, so that Baton's
// pause on a server that has just started passes while another part runs.
type starter struct{ spare *server }

func (s *starter) start(kind serverKind) (*server, error) {
	if kind != redisServer {
		return kind.start()
	}
	next, err := kind.start()
	if err != nil {
		return nil, err
	}
	aged := s.spare
	s.spare = next
	if aged == nil {
		return kind.start()
	}
	return aged, nil
}

func (s *starter) close() error {
	if s.spare == nil {
		return nil
	}
	return s.spare.Close()
}

func (k serverKind) start() (*server, error) {
	switch k {
	case redisCluster:
		cluster, err := testenv.StartCluster()
		if err != nil {
			return nil, err
		}
		return &server{endpoint: endpoint{Addrs: addrs(cluster.Nodes())}, Closer: cluster}, nil
	case redisSentinel:
		set, err := testenv.StartSentinel()
		if err != nil {
			return nil, err
		}
		return sentinelServer(set), nil
	case mariaDB:
		return startMariaDB("--innodb-flush-log-at-trx-commit=1") // the server's own default
	case mariaDBUnsynced:
		return startMariaDB("--innodb-flush-log-at-trx-commit=0")
	}
	node, err := testenv.StartRedis()
	if err != nil {
		return nil, err
	}
	if k == redisWithReplica {
		if _, err := node.AddReplica(); err != nil {
			return nil, errors.Join(err, node.Close())
		}
	}
	return singleServer(node), nil
}

func singleServer(node *testenv.Redis) *server {
	return &server{endpoint: endpoint{Addrs: []string{node.Addr()}}, Closer: node, process: node, node: node}
}

func sentinelServer(set *testenv.Sentinel) *server {
	return &server{endpoint: endpoint{Addrs: addrs(set.Sentinels()), Master: testenv.MasterName}, Closer: set, sentinel: set}
}

func startMariaDB(args ...string) (*server, error) {
	maria, err := testenv.StartMySQL(args...)
	if err != nil {
		return nil, err
	}
	db, err := maria.CreateDatabase()
	if err != nil {
		return nil, errors.Join(err, maria.Close())
	}
	return &server{endpoint: endpoint{DSN: db.DSN()}, Closer: maria, process: maria}, nil
}

func addrs(nodes []*testenv.Redis) []string {
	var list []string
	for _, node := range nodes {
		list = append(list, node.Addr())
	}
	return list
}
