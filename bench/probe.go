package main

import (
	"context"
	"fmt"
	"regexp"
	"strconv"

	"github.com/redis/go-redis/v9"
)

// A probe reads the counters of every node of a Redis server. For MariaDB it is empty.
type probe []*redis.Client

func newProbe(server endpoint) probe {
	var p probe
	for _, addr := range server.Addrs {
		p = append(p, redis.NewClient(&redis.Options{Addr: addr}))
	}
	return p
}

func (p probe) close() {
	for _, node := range p {
		_ = node.Close()
	}
}

// totals returns running totals, under the metrics that they give when divided by locks.
func (p probe) totals(ctx context.Context) (figures, error) {
	totals := figures{}
	for _, node := range p {
		info, err := node.Info(ctx).Result()
		if err != nil {
			return nil, fmt.Errorf("read Redis's counters: %w", err)
		}
		totals[cpu] += 1e6 * sumFields(info, `used_cpu_(?:sys|user):`)
		totals[trips] += sumFields(info, `total_reads_processed:`)
		if len(p) > 1 {
			if info, err = node.ClusterInfo(ctx).Result(); err != nil {
				return nil, fmt.Errorf("read the cluster's counters: %w", err)
			}
			// Heartbeats are left out: they flow with or without locks.
			totals[bus] += sumFields(info, `cluster_stats_messages_publish(?:shard)?_sent:`)
		}
	}
	return totals, nil
}

// connections counts the clients' connections, the probe's among them.
func (p probe) connections(ctx context.Context) (float64, error) {
	info, err := p[0].Info(ctx, "clients").Result()
	return sumFields(info, `connected_clients:`), err
}

// sumFields adds up the numbers in an INFO reply that follow the pattern at the start of a line.
func sumFields(info, pattern string) (sum float64) {
	for _, match := range regexp.MustCompile(`(?m)^`+pattern+`(\d+(?:\.\d+)?)`).FindAllStringSubmatch(info, -1) {
		n, _ := strconv.ParseFloat(match[1], 64) // the pattern admits only numbers
		sum += n
	}
	return sum
}
