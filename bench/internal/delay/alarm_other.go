//go:build !linux

package delay

import "time"

// An alarm is a Go timer here: kqueue, unlike epoll, takes its timeout in nanoseconds.
type alarm struct{}

func newAlarm() (*alarm, error) { return &alarm{}, nil }

func (*alarm) sleep(d time.Duration) { time.Sleep(d) }

func (*alarm) close() {}
