package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/batonlock/baton/internal/test/faultproxy"
	"github.com/batonlock/baton/internal/test/testenv"
)

// A divide splits a Sentinel set in two: the primary on one side, and the
// replicas and sentinels on the other. All traffic between the sides crosses
// one proxy, so that a cut is silent, as a real one is.
type divide struct {
	link *faultproxy.Proxy
	// routes puts a client on the primary's side. One without is on the other.
	routes map[string]string
}

func newDivide(ctx context.Context, set *testenv.Sentinel) (*divide, error) {
	d := &divide{link: faultproxy.New(), routes: map[string]string{}}
	if err := d.wire(ctx, set); err != nil {
		d.close()
		return nil, fmt.Errorf("put a proxy before the primary: %w", err)
	}
	return d, nil
}

// wire has the replicas and sentinels know the primary only by an address on the proxy.
func (d *divide) wire(ctx context.Context, set *testenv.Sentinel) error {
	primary, primaryErr := set.Primary()
	replicas, replicasErr := set.Replicas()
	if err := errors.Join(primaryErr, replicasErr); err != nil {
		return err
	}
	front, err := d.link.Listen(primary.Addr())
	if err != nil {
		return err
	}
	d.routes[front] = primary.Addr()
	for _, addr := range append(addrs(replicas), addrs(set.Sentinels())...) {
		d.routes[addr], err = d.link.Listen(addr)
		if err != nil {
			return err
		}
	}
	host, port, err := net.SplitHostPort(front)
	if err != nil {
		return err
	}

	const name = testenv.MasterName
	sentinels, primaries := set.Sentinels(), []*testenv.Redis{primary}
	// Each step runs on its nodes until their replies have the wanted text.
	for _, step := range []struct {
		nodes   []*testenv.Redis
		command []any
		want    string
	}{
		{sentinels, []any{"sentinel", "remove", name}, "OK"},
		{primaries, []any{"config", "set", "replica-announce-port", port}, "OK"},
		{replicas, []any{"replicaof", host, port}, "OK"},
		{replicas, []any{"info", "replication"}, "master_link_status:up"},
		{sentinels, []any{"sentinel", "monitor", name, host, port, 2}, "OK"},
		{sentinels, []any{"sentinel", "set", name, "down-after-milliseconds", 1500, "failover-timeout", 4000}, "OK"},
		{sentinels, []any{"sentinel", "replicas", name}, "master-link-status:ok"},
		{sentinels, []any{"sentinel", "master", name}, "num-other-sentinels:2"},
	} {
		for _, node := range step.nodes {
			if err := runUntil(ctx, node, step.command, step.want); err != nil {
				return err
			}
		}
	}
	return nil
}

func runUntil(ctx context.Context, node *testenv.Redis, command []any, want string) error {
	rdb := node.Client()
	defer func() { _ = rdb.Close() }()
	for {
		reply, err := rdb.Do(ctx, command...).Result()
		if err != nil {
			return fmt.Errorf("%v: %w", command, err)
		}
		if strings.Contains(fmt.Sprint(reply), want) {
			return nil
		}
		if err := sleep(ctx, 50*ms); err != nil {
			return fmt.Errorf("%v never said %q: %w", command, want, err)
		}
	}
}

// cut holds back all traffic between the sides for length.
func (d *divide) cut(ctx context.Context, length time.Duration) error {
	d.link.Stall()
	defer d.link.Restore()
	return sleep(ctx, length)
}

func (d *divide) close() { d.link.Close() }
