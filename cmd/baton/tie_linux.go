package main

import (
	"errors"
	"fmt"
	"os/exec"
	"runtime"

	"golang.org/x/sys/unix"
)

// startTied starts cmd so that the kernel kills its process group if baton dies
// before calling untie.
//
// The parent-death signal reaches only the command itself. For the rest, baton
// holds both ends of a pipe, each set to send the group SIGKILL when it has news.
// The only news it can have is that the other end closed.
func startTied(cmd *exec.Cmd) (untie func(), err error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, err
	}
	set := func(command, arg int) (err error) {
		for _, fd := range ends {
			_, failed := unix.FcntlInt(uintptr(fd), command, arg)
			err = errors.Join(err, failed)
		}
		return err
	}
	// Orphans become baton's to collect, so that zombies do not keep the group alive.
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
	if err := errors.Join(set(unix.F_SETSIG, int(unix.SIGKILL)), set(unix.F_SETFL, unix.O_ASYNC)); err != nil {
		warn(fmt.Errorf("the command's children would outlive a killed baton: %w", err))
	}
	runtime.LockOSThread() // the parent-death signal follows the thread
	cmd.SysProcAttr.Pdeathsig = unix.SIGKILL
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	_ = set(unix.F_SETOWN, -cmd.Process.Pid) // the command is not yet collected, so its group exists
	return func() { _ = set(unix.F_SETFL, 0) }, nil
}
