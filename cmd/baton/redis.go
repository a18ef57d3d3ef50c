package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/batonlock/baton/store"
	"github.com/batonlock/baton/store/redisstore"
)

// openRedis returns a store on a Redis that has answered.
func (s *server) openRedis(ctx context.Context) (store.Store, error) {
	logging.Disable() // what matters comes back as an error
	u, err := s.redisURL()
	if err != nil {
		return nil, usagef("bad Redis URL: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	open := s.openNode
	if u.Query().Has("master_name") {
		open = s.openSentinel
	} else if u.Query().Has("addr") {
		open = s.openCluster
	}
	rdb, err := open(ctx, u)
	return redisstore.New(rdb), err
}

// redisURL checks the URL's shape and adds the command's defaults to it. A
// password with an unescaped / ? or # would pass for a host, a path or an
// option, and show in messages, so such a URL is refused without being quoted.
func (s *server) redisURL() (*url.URL, error) {
	malformed := errors.New("want redis://[[USER]:PASSWORD@]HOST[:PORT][/DB], rediss:// or unix://PATH, with any of @ / ? # % & in a password percent-encoded")
	u, err := url.Parse(s.redis)
	if err != nil {
		return nil, malformed
	}
	query, err := url.ParseQuery(u.RawQuery)
	located := u.Scheme == "unix" || (u.Scheme == "redis" || u.Scheme == "rediss") && u.Hostname() != ""
	if err != nil || !located || u.Fragment != "" || strings.Contains(u.EscapedPath()+u.RawQuery, "@") {
		return nil, malformed
	}
	for _, option := range []string{"replica_only", "read_only", "route_by_latency", "route_randomly"} {
		if query.Has(option) {
			return nil, fmt.Errorf("%s reads from replicas, and locks need the primary", option)
		}
	}
	// The client resends by itself; the driver's retries would only multiply the wait.
	attempt := s.attempt().String()
	for option, value := range map[string]string{
		"dial_timeout": attempt, "read_timeout": attempt, "context_timeout_enabled": "true", "max_retries": "-1", "dialer_retries": "1",
	} {
		if !query.Has(option) {
			query.Set(option, value)
		}
	}
	u.RawQuery = query.Encode()
	return u, nil
}

// badOption reports an error of go-redis's parsers, which quote options but never the user's part.
func badOption(u *url.URL, err error) error {
	if u.Query().Has("password") {
		return usagef("bad Redis URL: an option is unknown or has a bad value (password= needs master_name=, and any & in it written as %%26)")
	}
	return usagef("bad Redis URL: %s", strings.TrimPrefix(err.Error(), "redis: "))
}

// noMaintenance saves each connection a DNS look-up and a command that only Redis Enterprise knows.
func noMaintenance() *maintnotifications.Config {
	return &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
}

// openNode asks the server what it is, so that any node of a cluster will do.
func (s *server) openNode(ctx context.Context, u *url.URL) (redis.UniversalClient, error) {
	o, err := redis.ParseURL(u.String())
	if err != nil {
		return nil, badOption(u, err)
	}
	if err := s.secure(o.TLSConfig); err != nil {
		return nil, err
	}
	s.where, o.MaintNotificationsConfig = "Redis at "+o.Addr, noMaintenance()
	rdb := redis.NewClient(o)
	hello := redis.NewMapStringInterfaceCmd(ctx, "hello", 3) // Redis 6.0 needs the version
	err = rdb.Process(ctx, hello)
	if _, refused := errors.AsType[redis.Error](err); refused {
		return rdb, rdb.Ping(ctx).Err() // a proxy may not know HELLO
	}
	switch hello.Val()["mode"] {
	case "cluster":
		if _, refused := errors.AsType[redis.Error](rdb.ClusterSlots(ctx).Err()); refused { //nolint:staticcheck // Redis 6 has no CLUSTER SHARDS
			return rdb, nil // the store checks that this address serves every slot
		}
		_ = rdb.Close()
		return s.openCluster(ctx, u)
	case "sentinel":
		return nil, usagef("%s is a sentinel: add ?master_name=NAME to the URL", o.Addr)
	}
	return rdb, err
}

func (s *server) openCluster(ctx context.Context, u *url.URL) (redis.UniversalClient, error) {
	o, err := redis.ParseClusterURL(u.String())
	if err != nil {
		return nil, badOption(u, err)
	}
	if db := strings.Trim(u.Path, "/"); cmp.Or(db, "0") != "0" {
		return nil, usagef("bad Redis URL: a cluster has only database 0")
	}
	if err := s.secure(o.TLSConfig); err != nil {
		return nil, err
	}
	s.where, o.MaintNotificationsConfig = "Redis Cluster at "+strings.Join(o.Addrs, ", "), noMaintenance()
	rdb := redis.NewClusterClient(o)
	// This loads the slot map from any node that answers; PING might pick a dead one.
	return rdb, rdb.ForEachMaster(ctx, func(context.Context, *redis.Client) error { return nil })
}

func (s *server) openSentinel(ctx context.Context, u *url.URL) (redis.UniversalClient, error) {
	o, err := redis.ParseFailoverURL(u.String())
	if err != nil {
		return nil, badOption(u, err)
	}
	if err := s.secure(o.TLSConfig); err != nil {
		return nil, err
	}
	s.where = fmt.Sprintf("Redis %q behind the sentinels at %s", o.MasterName, strings.Join(o.SentinelAddrs, ", "))
	rdb := redis.NewFailoverClient(o)
	return rdb, rdb.Ping(ctx).Err()
}
