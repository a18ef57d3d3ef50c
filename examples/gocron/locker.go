package main

import (
	"context"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/batonlock/baton/client"
)

// locker is a gocron.Locker. Its lock is renewed for as long as the job runs.
type locker struct {
	client *client.Client
	// minHold keeps a host whose clock is late from running a short job again. It
	// must be over the skew between the hosts, and under the period less that skew.
	minHold time.Duration
}

// Lock fails if another host has this run, and gocron then skips the job.
func (l locker) Lock(ctx context.Context, job string) (gocron.Lock, error) {
	lease, err := l.client.TryLock(ctx, client.Name("cron", job), client.WithMinHold(l.minHold))
	if err != nil {
		return nil, err
	}
	return lease, nil
}
