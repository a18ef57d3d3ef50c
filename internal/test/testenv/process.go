package testenv

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"time"
)

const (
	host = "127.0.0.1"

	// Ports lie below the range that systems hand to outgoing connections, so
	// none is taken while its server is down. A cluster node also uses port+busOffset.
	firstPort = 10000
	busOffset = 10000
)

var errPortTaken = errors.New("port taken")

// A process is a server program with a port and a directory that outlive restarts.
type process struct {
	program string
	ready   string // what the log says once the server listens
	dir     string
	port    int
	claim   net.PacketConn // keeps other test processes off the port

	mu     sync.Mutex // guards the fields below
	child  *os.Process
	exited chan struct{}
	paused bool
}

func newProcess(program, ready string) (*process, error) {
	dir, err := os.MkdirTemp("", "baton-")
	if err != nil {
		return nil, err
	}
	return &process{program: program, ready: ready, dir: dir}, nil
}

// Addr returns the server's host and port, which a restart keeps.
func (p *process) Addr() string { return net.JoinHostPort(host, strconv.Itoa(p.port)) }

// startOnFreePort calls start with a new port until the server can bind it.
func (p *process) startOnFreePort(start func() error) (err error) {
	for range 50 {
		p.port = firstPort + rand.IntN(busOffset)
		// The UDP port of the same number serves as a lock across processes.
		if p.claim, err = net.ListenPacket("udp", p.Addr()); err != nil {
			continue
		}
		if err = start(); !errors.Is(err, errPortTaken) {
			return err
		}
		_ = p.claim.Close()
	}
	return err
}

// launch runs the program and waits until it listens. It trusts the log, since
// an answer on the port might come from a server that won a race for it.
func (p *process) launch(args []string) error {
	logPath := filepath.Join(p.dir, "server.log")
	log, err := os.Create(logPath)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	cmd := exec.Command(p.program, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = p.dir, log, log
	exited, err := spawn(cmd)
	if err != nil {
		return err
	}
	p.mu.Lock()
	p.child, p.exited, p.paused = cmd.Process, exited, false
	p.mu.Unlock()

	for deadline := time.Now().Add(patience); ; time.Sleep(5 * time.Millisecond) {
		alive := p.running()
		text, err := os.ReadFile(logPath)
		switch {
		case err != nil:
			p.Kill()
			return err
		case alive && bytes.Contains(text, []byte(p.ready)):
			return nil
		case !alive && bytes.Contains(text, []byte("already in use")):
			return fmt.Errorf("%s on %s: %w", p.program, p.Addr(), errPortTaken)
		case !alive || time.Now().After(deadline):
			p.Kill()
			return fmt.Errorf("%s did not start:\n%s", p.program, text)
		}
	}
}

// spawn starts cmd and returns a channel that is closed when it has exited.
func spawn(cmd *exec.Cmd) (chan struct{}, error) {
	dieWithParent(cmd)
	started, exited := make(chan error), make(chan struct{})
	go func() {
		// Linux counts the starting thread as the parent, so that must outlive the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait()
		}
	}()
	return exited, <-started
}

func (p *process) running() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case <-p.exited:
		return false
	default:
		return p.child != nil
	}
}

// responsive reports whether the server is neither down nor paused.
func (p *process) responsive() bool {
	p.mu.Lock()
	paused := p.paused
	p.mu.Unlock()
	return !paused && p.running()
}

// Kill ends the server as a crash would, and waits until it is gone.
func (p *process) Kill() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.child != nil {
		_ = p.child.Kill() // fails only if it has exited
		<-p.exited
	}
}

// Pause freezes the server. Its sockets stay open, and its clock runs on.
func (p *process) Pause() error { return p.setPaused(true) }

// Resume lets a paused server go on.
func (p *process) Resume() error { return p.setPaused(false) }

func (p *process) setPaused(paused bool) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := signalPause(p.child, paused); err != nil {
		return err
	}
	p.paused = paused
	return nil
}

func (p *process) destroy() error {
	p.Kill()
	if p.claim != nil {
		_ = p.claim.Close()
	}
	// A child of the killed server may still be writing a snapshot.
	return waitFor("the removal of "+p.dir, func() error { return os.RemoveAll(p.dir) })
}
