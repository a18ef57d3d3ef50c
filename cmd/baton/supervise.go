package main

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/batonlock/baton/client"
)

const (
	// linger is how long the command's group may outlive it undisturbed: for a
	// filter to flush, or a daemon to leave the group.
	linger = 250 * time.Millisecond
	// killWait bounds the wait for the rest of a killed group, in which a zombie
	// may stay for ever.
	killWait = time.Second
	// groupPoll paces the look at a group whose leader has gone; no event says that it is empty.
	groupPoll = 5 * time.Millisecond
)

// ending is how a command ended.
type ending struct {
	status int
	signal syscall.Signal // that ended it, if one did
	// typed says that the command had the terminal and baton sent it no interrupt.
	typed bool
	// stopped says that baton stopped it, for the lease's sake.
	stopped bool
	// leftovers says that baton stopped what it left running.
	leftovers bool
}

func endingBy(sig syscall.Signal) ending { return ending{status: exitSignal + int(sig), signal: sig} }

// supervisor keeps a job within a lease. It never waits to print, since a
// blocked stream must not delay a kill.
type supervisor struct {
	*job
	lease *client.Lease
	grace time.Duration
	// longest is the most time that the lease was seen to have left: about its TTL.
	longest time.Duration

	warned, killed bool
	overdue        <-chan time.Time // the end of the grace, once warned
	abandon        <-chan time.Time // the end of killWait, once killed
}

// supervise runs cmd, and returns when nothing in its process group runs any more.
func supervise(lease *client.Lease, cmd *exec.Cmd, grace time.Duration, signals chan os.Signal) (ending, error) {
	if lease.Context().Err() != nil {
		return ending{stopped: true}, nil
	}
	j, err := startJob(cmd, signals)
	if err != nil {
		return ending{}, cannotRun(cmd.Args[0], err)
	}
	defer j.close()
	s := &supervisor{job: j, lease: lease, grace: grace}
	return s.run(signals), nil
}

func (s *supervisor) run(signals <-chan os.Signal) (end ending) {
	var (
		lapsed         = s.lease.Context().Done()
		notice         = time.After(s.untilNotice())
		lingered, poll <-chan time.Time // set once the command has ended
	)
	for poll == nil || s.alive() {
		select {
		case exited := <-s.exited:
			end.status, end.signal, end.typed = exited.status, exited.signal, s.heardTerminal()
			lingered, poll = time.After(linger), time.Tick(groupPoll)
			if s.killed {
				s.abandon = time.After(killWait)
			}
		case <-poll:
		case <-lingered:
			end.leftovers = !s.warned && !s.killed
			s.warn()
		case <-notice:
			if wait := s.untilNotice(); wait > 0 {
				notice = time.After(wait)
			} else {
				end.stopped = end.stopped || poll == nil
				s.warn()
			}
		case <-s.overdue:
			s.finish()
		case <-lapsed:
			lapsed, end.stopped = nil, end.stopped || poll == nil
			s.finish()
		case <-s.abandon:
			if poll != nil {
				return end
			}
			go warn(errors.New("the command has outlived SIGKILL, as another user's does, and may be running without the lock"))
		case sig := <-signals:
			// After a suspension the lease may be over, with its timer yet to fire.
			if s.live() {
				s.relay(sig.(syscall.Signal))
			}
		case sig := <-s.paused:
			if s.live() {
				s.onPause(sig)
			}
		}
	}
	return end
}

func (s *supervisor) live() bool {
	return s.lease.Context().Err() == nil && time.Now().Before(s.lease.Expiry())
}

// untilNotice is how long the command may run before it must be told to stop,
// unless the lease is renewed. A healthy lease always has two thirds of its TTL
// left, so a notice of one third is never a false alarm.
func (s *supervisor) untilNotice() time.Duration {
	left := time.Until(s.lease.Expiry())
	s.longest = max(s.longest, left)
	return left - min(s.grace, s.longest/3)
}

// warn asks the group to stop within the grace.
func (s *supervisor) warn() {
	if !s.warned && s.live() {
		s.warned, s.overdue = true, time.After(s.grace)
		s.terminate()
	}
}

func (s *supervisor) finish() {
	if !s.killed {
		s.killed, s.abandon = true, time.After(killWait)
		s.kill()
	}
}
