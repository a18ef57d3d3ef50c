package main

import (
	"cmp"
	"os"
	"os/exec"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

var endingSignals = []os.Signal{os.Interrupt, syscall.SIGTERM}

// job is a command in a job object, which ends with baton. The command shares
// baton's console and so gets Ctrl-C by itself; there is no other way to ask it to stop.
type job struct {
	exited chan ending
	paused chan syscall.Signal // never ready
	object windows.Handle
}

func startJob(cmd *exec.Cmd, _ chan<- os.Signal) (*job, error) {
	object, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return nil, err
	}
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	_, err = windows.SetInformationJobObject(object, windows.JobObjectExtendedLimitInformation, uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	var refused error
	err = cmd.Process.WithHandle(func(process uintptr) { refused = windows.AssignProcessToJobObject(object, windows.Handle(process)) })
	// A process that has already ended is refused too, and cannot be killed.
	if err = cmp.Or(err, refused); err != nil && cmd.Process.Kill() == nil {
		return nil, err
	}
	j := &job{exited: make(chan ending, 1), object: object}
	go func() {
		_ = cmd.Wait() // the status says it all
		j.exited <- ending{status: cmd.ProcessState.ExitCode()}
	}()
	return j, nil
}

func (j *job) kill() { _ = windows.TerminateJobObject(j.object, exitLost) }

// close ends whatever the command left running, so nothing needs waiting for.
func (j *job) close()      { _ = windows.CloseHandle(j.object) }
func (j *job) alive() bool { return false }

func (j *job) terminate()             {}
func (j *job) relay(syscall.Signal)   {}
func (j *job) onPause(syscall.Signal) {}
func (j *job) heardTerminal() bool    { return false }
func (ending) passOnInterrupt()       {}
func inForeground(*os.File) bool      { return true }

// enableEscapes has a console act on terminal control sequences.
func enableEscapes(f *os.File) {
	var mode uint32
	if console := windows.Handle(f.Fd()); windows.GetConsoleMode(console, &mode) == nil {
		_ = windows.SetConsoleMode(console, mode|windows.ENABLE_VIRTUAL_TERMINAL_PROCESSING)
	}
}
