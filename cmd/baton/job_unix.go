//go:build unix

package main

import (
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

var (
	// endingSignals end a wait. Once the command runs they are passed on to it.
	endingSignals = []os.Signal{unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT}
	// jobSignals are caught only while the command runs.
	jobSignals = []os.Signal{
		unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM, unix.SIGWINCH, unix.SIGPIPE, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU, unix.SIGCONT,
	}
)

// job is a command in a process group of its own, so that all of it can be stopped.
//
// A terminal serves one group at a time, and the shell knows only baton's, which
// may also hold a script or the rest of a pipeline. So baton lends the terminal:
// from the start if it is the command's input and output, and otherwise when the
// command is stopped for touching it. Baton takes it back when its own group is
// stopped for the same. When the job is suspended so is baton, or the shell would
// never get its prompt back.
type job struct {
	exited chan ending
	paused chan syscall.Signal

	pid     int // also the group's id
	signals chan<- os.Signal
	untie   func()
	tty     *os.File // nil without a controlling terminal

	wantsTerminal bool
	suspending    bool // baton was asked to stop, and waits for the command to
	interrupted   bool // baton passed a SIGINT on
}

func startJob(cmd *exec.Cmd, signals chan<- os.Signal) (*job, error) {
	j := &job{exited: make(chan ending, 1), paused: make(chan syscall.Signal, 1), signals: signals}
	j.tty, _ = os.Open("/dev/tty")
	j.wantsTerminal = j.tty != nil && isTerminal(os.Stdin) && isTerminal(os.Stdout)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if j.wantsTerminal && inForeground(j.tty) {
		cmd.SysProcAttr.Foreground, cmd.SysProcAttr.Ctty = true, int(j.tty.Fd())
	}
	catch(signals, jobSignals)
	var err error
	if j.untie, err = startTied(cmd); err != nil {
		if cmd.SysProcAttr.Foreground { // the child takes the terminal before its exec fails
			j.giveTerminal(ownGroup())
		}
		signal.Ignore(unix.SIGTTOU)
		return nil, err
	}
	j.pid = cmd.Process.Pid
	go j.reap()
	return j, nil
}

// reap reports the command's stops and its end, and collects adopted orphans.
func (j *job) reap() {
	for {
		var status unix.WaitStatus
		switch pid, err := unix.Wait4(-1, &status, unix.WUNTRACED, nil); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return
		case pid != j.pid:
		case status.Stopped():
			j.paused <- status.StopSignal()
		case status.Signaled():
			j.exited <- endingBy(status.Signal())
		default:
			j.exited <- ending{status: status.ExitStatus()}
		}
	}
}

// send signals a process, or a group if pid is negative. It may be gone by now.
func send(pid int, sig syscall.Signal) { _ = unix.Kill(pid, sig) }

func (j *job) alive() bool { return unix.Kill(-j.pid, 0) == nil }
func (j *job) kill()       { send(-j.pid, unix.SIGKILL) }

func (j *job) terminate() {
	send(-j.pid, unix.SIGTERM)
	send(-j.pid, unix.SIGCONT) // a stopped process could not act on it
}

func (j *job) close() {
	if j.hasTerminal() {
		j.giveTerminal(ownGroup())
	}
	// With "stty tostop", a last message from the background would otherwise be retried for ever.
	signal.Ignore(unix.SIGTTOU)
	j.untie()
}

// relay acts on a signal that baton got.
func (j *job) relay(sig syscall.Signal) {
	switch sig {
	case unix.SIGPIPE: // baton's own log has lost its reader
	case unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM: // these would kill a child that does not expect them
		send(j.pid, sig)
	case unix.SIGCONT:
		j.resume()
	case unix.SIGTTIN, unix.SIGTTOU:
		if j.hasTerminal() {
			j.wantsTerminal = false
			j.giveTerminal(ownGroup())
			send(0, unix.SIGCONT)
		} else if j.tty != nil && !inForeground(j.tty) {
			j.relay(unix.SIGTSTP)
		}
	case unix.SIGTSTP:
		j.suspending = true
		send(-j.pid, sig)
	default:
		j.interrupted = j.interrupted || sig == unix.SIGINT
		send(-j.pid, sig)
	}
}

// onPause acts on a signal that stopped the command. A stop that has nothing to
// do with the terminal leaves baton renewing the lock.
func (j *job) onPause(sig syscall.Signal) {
	// A program that catches these two, as another baton does, stops itself with SIGSTOP.
	touched := j.tty != nil && (sig == unix.SIGTTIN || sig == unix.SIGTTOU ||
		sig == unix.SIGSTOP && !j.suspending && inForeground(j.tty))
	j.wantsTerminal = j.wantsTerminal || touched
	switch {
	case j.suspending:
		j.suspend(os.Getpid())
	case touched && (inForeground(j.tty) || j.hasTerminal()):
		j.resume()
	case touched || j.hasTerminal():
		j.suspend(0)
	}
}

// suspend stops baton, or with 0 its whole group, until SIGCONT. Nothing renews
// the lock meanwhile, so no part of the job may be left running.
func (j *job) suspend(target int) {
	if session, _ := unix.Getsid(0); session == ownGroup() {
		j.resume() // no shell is in charge, so nobody would ever resume it
		return
	}
	send(-j.pid, unix.SIGSTOP)
	if j.hasTerminal() {
		j.giveTerminal(ownGroup())
	}
	send(target, unix.SIGSTOP)
}

func (j *job) resume() {
	if j.suspending = false; j.wantsTerminal && inForeground(j.tty) {
		j.giveTerminal(j.pid)
	}
	send(-j.pid, unix.SIGCONT)
}

func ownGroup() int {
	group, _ := unix.Getpgid(0)
	return group
}

func foreground(tty *os.File) int {
	group, _ := unix.IoctlGetInt(int(tty.Fd()), unix.TIOCGPGRP)
	return group
}

func inForeground(tty *os.File) bool { return foreground(tty) == ownGroup() }

func (j *job) hasTerminal() bool { return j.tty != nil && foreground(j.tty) == j.pid }

func (j *job) heardTerminal() bool { return j.hasTerminal() && !j.interrupted }

func (j *job) giveTerminal(group int) {
	signal.Ignore(unix.SIGTTOU) // or the call fails from the background
	_ = unix.IoctlSetPointerInt(int(j.tty.Fd()), unix.TIOCSPGRP, group)
	signal.Notify(j.signals, unix.SIGTTOU)
}

// passOnInterrupt makes Ctrl-C end the script or loop around baton too. A shell
// takes that only from a child that SIGINT killed, and if the command had the
// terminal, the rest of baton's group has yet to hear of it. The shell reports 130.
func (e ending) passOnInterrupt() {
	if e.signal != unix.SIGINT {
		return
	}
	tty, err := os.Open("/dev/tty")
	if err != nil || !inForeground(tty) {
		return
	}
	signal.Reset(unix.SIGINT)
	if e.typed {
		send(0, unix.SIGINT)
	} else {
		send(os.Getpid(), unix.SIGINT)
	}
	time.Sleep(killWait) // it arrives on another thread
}

func enableEscapes(*os.File) {}
