package delay

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// An alarm is a timerfd read through the runtime's network poller, so it wakes
// its goroutine just as a packet would.
type alarm struct {
	fd   int
	file *os.File
}

func newAlarm() (*alarm, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("create a timer: %w", err)
	}
	return &alarm{fd, os.NewFile(uintptr(fd), "timerfd")}, nil
}

// sleep blocks for d, which must be positive.
func (a *alarm) sleep(d time.Duration) {
	err := unix.TimerfdSettime(a.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil)
	if err == nil {
		var expirations [8]byte
		_, err = a.file.Read(expirations[:])
	}
	if err != nil {
		panic(err) // going on without the delay would falsify the figures
	}
}

func (a *alarm) close() { _ = a.file.Close() }
