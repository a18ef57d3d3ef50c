package main

import (
	"cmp"
	"context"
	"database/sql"
	"net"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/montanaflynn/stats"
	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/bench/internal/delay"
)

// An endpoint says how to reach a running server.
type endpoint struct {
	Addrs  []string // of Redis; several make a cluster, unless Master is set
	Master string   // if set, Addrs are sentinels that know the primary by this name
	DSN    string   // of MariaDB
	// Routes replaces the address that a client asks for with the one to dial.
	Routes map[string]string

	link  *delay.Line // set by withDelay
	meter *meter      // if set, it counts the connections and their round trips
}

func (e endpoint) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	dial := new(net.Dialer).DialContext
	if e.link != nil {
		dial = e.link.Dial
	}
	conn, err := dial(ctx, network, cmp.Or(e.Routes[addr], addr))
	if err != nil || e.meter == nil {
		return conn, err
	}
	return e.meter.watch(conn), nil
}

// withDelay adds half of roundTrip to each direction. The caller closes the link.
func (e endpoint) withDelay(roundTrip time.Duration) (endpoint, error) {
	var err error
	e.link, err = delay.NewLine(roundTrip / 2)
	return e, err
}

// redis returns a client with that many connections to each node, or with
// go-redis's default number if conns is 0.
func (e endpoint) redis(conns int) redis.UniversalClient {
	return redis.NewUniversalClient(&redis.UniversalOptions{Addrs: e.Addrs, MasterName: e.Master, PoolSize: conns, Dialer: e.dial})
}

// sql returns a pool that keeps conns connections and sends a statement in one round trip.
func (e endpoint) sql(conns int) (*sql.DB, error) {
	config, err := mysql.ParseDSN(e.DSN)
	if err != nil {
		return nil, err
	}
	config.InterpolateParams = true
	config.DialFunc = e.dial
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, err
	}
	db := sql.OpenDB(connector)
	db.SetMaxIdleConns(conns)
	return db, nil
}

// roundTrip measures the median ping, in milliseconds, with that delay added.
func (e endpoint) roundTrip(ctx context.Context, added time.Duration) (float64, error) {
	e, err := e.withDelay(added)
	if err != nil {
		return 0, err
	}
	defer e.link.Close()

	var ping func(context.Context) error
	if e.DSN != "" {
		db, err := e.sql(1)
		if err != nil {
			return 0, err
		}
		defer func() { _ = db.Close() }()
		ping = db.PingContext
	} else {
		rdb := e.redis(1)
		defer func() { _ = rdb.Close() }()
		ping = func(ctx context.Context) error { return rdb.Ping(ctx).Err() }
	}

	times := make([]float64, 51)
	for i := range times {
		start := time.Now()
		if err := ping(ctx); err != nil {
			return 0, err
		}
		times[i] = millis(time.Since(start))
	}
	return stats.Median(times)
}

func millis(d time.Duration) float64 { return float64(d) / float64(ms) }
