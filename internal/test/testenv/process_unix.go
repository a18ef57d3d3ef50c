//go:build unix

package testenv

import (
	"os"
	"syscall"
)

func signalPause(p *os.Process, paused bool) error {
	if paused {
		return p.Signal(syscall.SIGSTOP)
	}
	return p.Signal(syscall.SIGCONT)
}
