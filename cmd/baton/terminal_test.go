//go:build unix

package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
)

// terminal is an interactive shell, with job control, on a pseudo-terminal.
type terminal struct {
	*site
	pty    *os.File
	screen buffer
	read   int // how much of the screen has been expected
}

const prompt = "prompt> "

func newTerminal(t *testing.T) *terminal {
	term := &terminal{site: newSite(t)}
	shell := term.command("bash", "--norc", "--noediting", "-i")
	shell.Stdout, shell.Stderr, shell.Env = nil, nil, append(shell.Env, "PS1="+prompt, "HISTFILE=")
	var err error
	term.pty, err = pty.StartWithSize(shell.Cmd, &pty.Winsize{Rows: 24, Cols: 120})
	require.NoError(t, err)
	t.Cleanup(func() {
		_ = term.pty.Close()
		_ = shell.Wait()
	})
	go func() { _, _ = io.Copy(&term.screen, term.pty) }()
	term.expect(prompt)
	term.enter("stty -echo")
	term.expect(prompt)
	return term
}

func (t *terminal) press(keys string) { fmt.Fprint(t.pty, keys) }

func (t *terminal) enter(line string) {
	t.press(strings.ReplaceAll(line, "baton ", "baton $FLAGS ") + "\n")
}

// expect waits for texts in order, and returns all that was shown up to the last.
func (t *terminal) expect(texts ...string) string {
	t.Helper()
	from := t.read
	for _, text := range texts {
		require.EventuallyWithT(t, func(c *assert.CollectT) { assert.Contains(c, t.screen.String()[t.read:], text) }, patience, 5*time.Millisecond)
		t.read += strings.Index(t.screen.String()[t.read:], text) + len(text)
	}
	return t.screen.String()[from:t.read]
}

func (t *terminal) expectStatus(status int) {
	t.Helper()
	t.expect(prompt)
	t.enter("echo status=$?.")
	t.expect(fmt.Sprint("status=", status, "."), prompt)
}

const asker = `sh -c 'echo ready; read line; echo got $line'`

func TestCommandReadsTheTerminal(t *testing.T) {
	term := newTerminal(t)
	for _, line := range []string{
		"baton run job -- " + asker,
		"baton run job -- " + asker + " | cat",
		"baton run outer -- baton run job -- " + asker + " | cat",
		`echo piped | baton run job -- sh -c 'cat; echo ready; read line </dev/tty; echo got $line'`,
		// The terminal goes back to the script around baton, even if the command does not start.
		`sh -c 'baton run job -- true; echo ready; read line; echo got $line'`,
		`printf '\0' >bad; chmod +x bad; sh -c 'baton run job -- ./bad; echo ready; read line; echo got $line'`,
		// The rest of a pipeline keeps it, as a pager needs.
		`baton run job -- sh -c 'echo ready; until [ -e done ]; do sleep 0.02; done' | sh -c 'head -1; read line </dev/tty; echo got $line; : >done'`,
	} {
		term.enter(line)
		term.expect("ready")
		term.enter("hello")
		term.expect("got hello")
		term.expectStatus(0)
	}
}

func TestPipelineTakesTheTerminalBack(t *testing.T) {
	term := newTerminal(t)
	term.enter(`baton run job -- sh -c 'read a; echo $a; until [ -e done ]; do sleep 0.02; done' | (read a; read b </dev/tty; echo got $a $b; : >done)`)
	term.press("one\ntwo\n")
	term.expect("got one two")
	term.expectStatus(0)
}

func TestCtrlCEndsTheLoopAroundBaton(t *testing.T) {
	term := newTerminal(t)
	const job = `baton run job -- sh -c "echo ready; exec sleep 60"`
	for _, line := range []string{
		"for i in 1 2; do " + job + "; echo went on; done",
		"bash -c '" + job + "; echo went on'",
		"bash -c '" + job + " </dev/null; echo went on'",
	} {
		term.enter(line)
		term.expect("ready")
		term.press("\x03")
		term.expectStatus(130)
		term.assertFree("job")
	}
	assert.NotContains(t, term.screen.String(), "went on")
}

func TestSuspendAndResume(t *testing.T) {
	term := newTerminal(t)
	// After its first read it has the terminal, even in a pipeline.
	const asksTwice = `sh -c 'read line; echo ready; read line; echo got $line'`
	for _, line := range []string{
		"baton run job -- " + asksTwice,
		"baton run job -- " + asksTwice + " | cat",
		"baton run outer -- baton run job -- " + asksTwice,
	} {
		term.enter(line)
		term.enter("first")
		term.expect("ready")
		term.press("\x1a")
		term.expect("Stopped", prompt)
		term.press("fg\nhello\n")
		term.expect("got hello")
		term.expectStatus(0)
	}
}

func TestBackgroundJobWaitsForTheTerminal(t *testing.T) {
	term := newTerminal(t)
	term.enter("set -b; baton run job -- " + asker + " &")
	term.expect("ready", "Stopped")
	term.press("fg\nhello\n")
	term.expect("got hello")
	term.expectStatus(0)
}

func TestJobSuspendedPastItsLeaseNeverResumes(t *testing.T) {
	term := newTerminal(t)
	term.enter(`baton run job --ttl ` + shortLease.String() + ` -- sh -c 'trap ": >resumed" CONT; echo ready; sleep 60 & wait' </dev/null`)
	term.expect("ready")
	term.press("\x1a")
	term.expect("Stopped", prompt)
	term.hold("job")
	term.enter("fg")
	term.expectStatus(exitLost)
	assert.NoFileExists(t, term.dir+"/resumed")
}

func TestLongWaitShowsWhoIsInTheWay(t *testing.T) {
	term := newTerminal(t)
	lease := term.hold("job", client.WithLabel("back\x1bup"))
	term.enter("baton run job -- echo ran")
	term.expect("waiting", "for job: held by", fmt.Sprintf(`:%d ("back\x1bup")`, os.Getpid()))
	require.NoError(t, lease.Unlock(t.Context()))
	term.expect("\r" + clearLine + "ran")
}

func TestTopFollowsContention(t *testing.T) {
	term := newTerminal(t)
	term.hold("calm")
	term.hold("hot\x1b]0;x")
	term.enter("baton top -i 100ms")
	term.expect(enterScreen, "2 in use, 0 contended", "calm", `"hot\x1b]0;x"`)
	term.queue("hot\x1b]0;x", 1)
	assert.Regexp(t, `(?s)1 waiting.*hot.*calm$`, term.expect("1 waiting", "calm"))
	term.press("q")
	term.expect(leaveScreen)
	term.expectStatus(0)
}
