package main

import (
	"errors"
	"io"

	"github.com/batonlock/baton/internal/test/testenv"
)

// start runs a new server of this kind on loopback.
func (k serverKind) start() (endpoint, io.Closer, error) {
	switch k {
	case redisCluster:
		cluster, err := testenv.StartCluster()
		if err != nil {
			return endpoint{}, nil, err
		}
		var e endpoint
		for _, node := range cluster.Nodes() {
			e.Addrs = append(e.Addrs, node.Addr())
		}
		return e, cluster, nil
	case mariaDB, mariaDBUnsynced:
		flush := "--innodb-flush-log-at-trx-commit=1" // the server's own default
		if k == mariaDBUnsynced {
			flush = "--innodb-flush-log-at-trx-commit=0"
		}
		server, err := testenv.StartMySQL(flush)
		if err != nil {
			return endpoint{}, nil, err
		}
		db, err := server.CreateDatabase()
		if err != nil {
			return endpoint{}, nil, errors.Join(err, server.Close())
		}
		return endpoint{DSN: db.DSN()}, server, nil
	default:
		server, err := testenv.StartRedis()
		if err != nil {
			return endpoint{}, nil, err
		}
		return endpoint{Addrs: []string{server.Addr()}}, server, nil
	}
}
