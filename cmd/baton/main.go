// Command baton runs commands under Baton's distributed locks, shows who holds
// and awaits them, and releases them by force. docs/cli.md is its manual.
package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/batonlock/baton/client"
)

// Exit statuses. Those from 64 to 76 are in the range of sysexits.h, which few
// commands use; those from 126 are the shell's.
const (
	exitFailed      = 1
	exitUsage       = 64
	exitUnavailable = 69
	exitBusy        = 75
	exitLost        = 76
	exitCannotRun   = 126
	exitNotFound    = 127
	exitSignal      = 128
)

// exitError ends the program with a status, and with a message if err is set.
type exitError struct {
	status int
	err    error
}

func (e *exitError) Error() string { return fmt.Sprintf("status %d: %v", e.status, e.err) }

func exit(status int, err error) error { return &exitError{status, err} }

func usagef(format string, args ...any) error { return exit(exitUsage, fmt.Errorf(format, args...)) }

func main() {
	cmd, err := newRoot().ExecuteC()
	if err == nil {
		return
	}
	e, ours := errors.AsType[*exitError](err)
	if !ours {
		// The argument parser quotes what it did not understand, which may be a URL.
		text := credentials.ReplaceAllString(err.Error(), "$1***$2")
		e = &exitError{exitUsage, fmt.Errorf("%s; see %q", strings.Join(strings.Fields(text), " "), cmd.CommandPath()+" --help")}
	}
	if e.err != nil {
		warn(e.err)
	}
	os.Exit(e.status)
}

var credentials = regexp.MustCompile(`(?s)(:|password=).*(@)|password=.*`)

// warn prints err as one line.
func warn(err error) { fmt.Fprintln(os.Stderr, "baton:", oneLine(err)) }

func oneLine(err error) string {
	// Redis repeats the arguments of a command that it does not know, even of AUTH.
	text, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), "baton: "), ", with args beginning with")
	return printable(strings.ReplaceAll(text, "\n", "; "))
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "baton",
		Short: "Run commands under distributed locks, and see who holds them",
		Long: `Baton runs commands under fair distributed locks, kept in Redis or MySQL, and
shows who holds and awaits them.

Name the server with --redis or BATON_REDIS_URL, or --mysql or BATON_MYSQL_DSN.
Prefer the variables for a password: other users can see a command's flags.

  redis://[[USER]:PASSWORD@]HOST[:PORT][/DB]      one server, or a cluster's node
  rediss://HOST:PORT                              the same over TLS
  redis://HOST:PORT?addr=HOST:PORT                a cluster, by several nodes
  redis://HOST:PORT?master_name=NAME              Sentinel; addr= adds sentinels
  USER:PASSWORD@tcp(HOST:PORT)/DATABASE           MySQL or MariaDB`,
		Example: `  export BATON_REDIS_URL=redis://localhost:6379
  baton run backup -- ./backup.sh
  baton ls 'sku:*'
  baton inspect backup`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		root.Version = build.Main.Version
	}
	s := newServer(root.PersistentFlags())
	root.AddCommand(newRun(s), newLs(s), newInspect(s), newTop(s), newUnlock(s), newMigrate(s))
	return root
}

// failure gives an error of the client or the server its exit status.
func (s *server) failure(err error) error {
	switch _, classified := errors.AsType[*exitError](err); {
	case err == nil || classified:
		return err
	case errors.Is(err, client.ErrInvalid):
		return exit(exitUsage, err)
	case errors.Is(err, client.ErrNotHeld):
		return exit(exitFailed, fmt.Errorf("%w %s", err, s.underPrefix()))
	case errors.Is(err, client.ErrQueueFull), errors.Is(err, client.ErrDeadlock):
		return exit(exitBusy, err)
	default:
		return exit(exitUnavailable, s.explain(err))
	}
}
