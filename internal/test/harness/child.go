package harness

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"
)

const jobVariable = "BATON_TEST_JOB"

// RunIfChild goes first in TestMain. In a process that [Self] made, it calls run
// with the job and exits; otherwise it does nothing.
func RunIfChild[Job any](run func(Job)) {
	text := os.Getenv(jobVariable)
	if text == "" {
		return
	}
	logging.Disable() // go-redis reports each injected fault
	var job Job
	if err := json.Unmarshal([]byte(text), &job); err != nil {
		log.Fatal(err)
	}
	run(job)
	os.Exit(0)
}

// Self returns a command that runs the test binary again, to do job in
// [RunIfChild]. The job travels as JSON.
func Self[Job any](job Job) *exec.Cmd {
	program, programErr := os.Executable()
	text, jobErr := json.Marshal(job)
	cmd := exec.Command(program)
	cmd.Env = append(os.Environ(), jobVariable+"="+string(text))
	cmd.Err = errors.Join(cmd.Err, programErr, jobErr)
	return cmd
}

// Build compiles the main package pkg, as seen from dir, into the file out. It
// has the race detector if the tests do.
func Build(dir, pkg, out string) error {
	info, _ := debug.ReadBuildInfo()
	race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	cmd := exec.Command("go", "build", "-buildvcs=false", fmt.Sprint("-race=", race), "-o", out, pkg)
	cmd.Dir = dir
	if text, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building %s: %w\n%s", pkg, err, text)
	}
	return nil
}

// Child is a process that a test talks to in lines. It should exit when its input
// ends, so that it cannot outlive a test that crashes.
type Child struct {
	cmd   *exec.Cmd
	input io.WriteCloser
	lines chan string
	wait  func() error
}

// Start starts cmd, whose errors go to this process's unless cmd.Stderr is set.
// The caller must end it with [Child.Kill] or [Child.Wait].
func Start(cmd *exec.Cmd) (*Child, error) {
	cmd.Env = append(cmd.Environ(), "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	if cmd.Stderr == nil {
		cmd.Stderr = os.Stderr
	}
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	// Unlike StdoutPipe, a pipe of our own keeps the last lines past cmd.Wait.
	output, childEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer childEnd.Close()
	cmd.Stdout = childEnd
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(err, output.Close())
	}
	c := &Child{cmd: cmd, input: input, lines: make(chan string, 1<<12), wait: sync.OnceValue(cmd.Wait)}
	go c.read(output)
	return c, nil
}

// Spawn is [Start] for a test, which kills the child when it ends.
func Spawn(t testing.TB, cmd *exec.Cmd) *Child {
	t.Helper()
	c, err := Start(cmd)
	require.NoError(t, err)
	t.Cleanup(c.Kill)
	return c
}

func (c *Child) read(output io.ReadCloser) {
	defer close(c.lines)
	defer output.Close()
	lines := bufio.NewScanner(output)
	lines.Buffer(nil, 1<<26)
	for lines.Scan() {
		c.lines <- lines.Text()
	}
}

// Send writes v to the child's input, as one line of JSON.
func (c *Child) Send(v any) error { return json.NewEncoder(c.input).Encode(v) }

// Next returns the child's next line of output. If none comes within [Patience],
// the child is made to print its goroutines and die.
func (c *Child) Next() (string, error) {
	select {
	case line, ok := <-c.lines:
		if !ok {
			return "", errors.New("the child process has ended")
		}
		return line, nil
	case <-time.After(Patience):
		_ = c.Signal(syscall.SIGQUIT)
		_ = c.Wait()
		return "", errors.New("the child process hangs")
	}
}

// Line is [Child.Next] that fails the test.
func (c *Child) Line(t testing.TB) string {
	t.Helper()
	line, err := c.Next()
	require.NoError(t, err)
	return line
}

// Decode reads the child's next line, which is JSON, into v.
func (c *Child) Decode(t testing.TB, v any) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(c.Line(t)), v))
}

// Unread counts the lines that the child has printed and [Child.Next] has yet to return.
func (c *Child) Unread() int { return len(c.lines) }

// PID returns the child's process id.
func (c *Child) PID() int { return c.cmd.Process.Pid }

// Signal sends the child a signal.
func (c *Child) Signal(s os.Signal) error { return c.cmd.Process.Signal(s) }

// Wait waits for the child to exit, and returns an error unless its status is 0.
// It kills a child that takes longer than [Patience].
func (c *Child) Wait() error {
	defer time.AfterFunc(Patience, func() { _ = c.cmd.Process.Kill() }).Stop()
	return c.wait()
}

// Finish ends the child's input, and then is [Child.Wait].
func (c *Child) Finish() error {
	_ = c.input.Close() // fails only if the child is gone
	return c.Wait()
}

// Kill ends the child as a crash would, and waits until it is gone.
func (c *Child) Kill() {
	_ = c.cmd.Process.Kill() // fails only if it has exited
	_ = c.wait()
}
