package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/batonlock/baton/client"
)

const runHelp = `Wait for the lock NAME, run COMMAND with no shell between, and release the lock.
The lock is renewed while COMMAND runs, and BATON_FENCE has its fence.

COMMAND gets baton's standard streams and signals, in a process group of its own.
That group gets SIGTERM shortly before the lock would run out, and SIGKILL when it
does or is taken away. What COMMAND leaves running in it is stopped too.

Exit status:
  COMMAND's own, or 128 + the signal that ended it
  64   bad flags or settings        69   the server failed
  75   the lock is busy             76   the lock was lost, or reached --max-hold
  126  COMMAND cannot be run        127  COMMAND was not found`

// runFlags are the flags of run.
type runFlags struct {
	*pflag.FlagSet
	noWait, shared, quiet        bool
	wait                         seconds
	ttl, minHold, maxHold, grace time.Duration
	permits, size                int
	busyStatus                   uint8
	label, content               string
}

// flockNames are flock(1)'s other names for the same flags.
var flockNames = map[string]string{"nonblock": "no-wait", "nonblocking": "no-wait", "nb": "no-wait", "timeout": "wait"}

func newRun(s *server) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run NAME [flags] -- COMMAND [ARG...]",
		Short: "Run a command under a lock",
		Long:  runHelp,
		Example: `  baton run deploy -- ./deploy.sh production
  baton run report -n -E 0 -q --min-hold 50s -- ./report.sh   # once a minute, on any host
  baton run catalog --shared --wait 30s -- ./export.sh
  baton run gpu --permits 2 --size 8 -- ./train.py`,
		ValidArgsFunction: func(cmd *cobra.Command, args []string, begun string) ([]string, cobra.ShellCompDirective) {
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveDefault
			}
			return s.completeName(cmd, args, begun)
		},
	}
	f := &runFlags{FlagSet: cmd.Flags()}
	f.SortFlags = false
	f.BoolVarP(&f.noWait, "no-wait", "n", false, "fail if the lock is busy")
	f.VarP(&f.wait, "wait", "w", "fail if the lock is still busy after this long; a bare number is seconds")
	f.Uint8VarP(&f.busyStatus, "conflict-exit-code", "E", exitBusy, "exit `status` when the lock is busy")
	f.BoolVarP(&f.quiet, "quiet", "q", false, "say nothing about waiting or a busy lock")
	f.BoolP("exclusive", "x", false, "share the lock with nobody (the default)")
	f.BoolVarP(&f.shared, "shared", "s", false, "share the lock with other --shared holders")
	f.IntVar(&f.size, "size", 0, "make the lock a semaphore of this many permits")
	f.IntVar(&f.permits, "permits", 1, "how many of them to take")
	f.DurationVar(&f.minHold, "min-hold", 0, "keep the lock this long, even if the command ends sooner")
	f.DurationVar(&f.maxHold, "max-hold", 0, "have the command stopped by this time")
	f.DurationVar(&f.ttl, "ttl", 0, "how long the lock outlives a dead baton (default 10s)")
	f.DurationVar(&f.grace, "grace", 3*time.Second, "most time between SIGTERM and SIGKILL")
	f.StringVar(&f.label, "label", "", "what the lock is taken for (default: the command's name)")
	f.StringVar(&f.content, "content", "", "text to store with the lock, which anyone can inspect")
	f.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(cmp.Or(flockNames[name], name))
	})
	cmd.MarkFlagsMutuallyExclusive("exclusive", "shared", "size")
	cmd.MarkFlagsMutuallyExclusive("no-wait", "wait")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		dash := cmd.ArgsLenAtDash()
		if dash == 0 && len(args) > 1 && args[1] == "--" { // -- -NAME -- COMMAND
			args, dash = slices.Delete(args, 1, 2), 1
		}
		switch {
		case dash != 1 || len(args) < 2:
			return usagef("want: baton run NAME [flags] -- COMMAND [ARG...]")
		case f.Changed("permits") && !f.Changed("size"):
			return usagef("--permits needs --size, the number of permits that there are in all")
		case f.grace < 0:
			return usagef("--grace must not be negative")
		}
		return f.run(cmd.Context(), s, args[0], args[1:])
	}
	return cmd
}

// seconds is a duration that may also be a bare number, as in flock(1).
type seconds time.Duration

func (s *seconds) Set(text string) error {
	if strings.Trim(text, "0123456789.") == "" {
		text += "s"
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return errors.New("want seconds, or a duration such as 500ms or 2m")
	}
	*s = seconds(d)
	return nil
}

func (s *seconds) Type() string { return "duration" }
func (s *seconds) String() string {
	return strconv.FormatFloat(time.Duration(*s).Seconds(), 'f', -1, 64)
}

// request turns the flags that were given into a claim and its options, so that
// the others keep the values of --config.
func (f *runFlags) request(name, program string) (client.Claim, []client.LockOption) {
	claim := client.Claim{Name: name, Content: f.content, NoWait: f.noWait || f.Changed("wait") && f.wait == 0}
	if f.shared {
		claim.Mode = client.Read
	} else if f.Changed("size") {
		claim.Mode = client.Permits
		claim.Permits = f.permits
		claim.Size = f.size
	}
	// The arguments may hold secrets, so only the program's name is shown.
	if !f.Changed("label") {
		f.label = filepath.Base(program)
	}
	opts := []client.LockOption{client.WithLabel(f.label)}
	for flag, opt := range map[string]client.LockOption{
		"ttl": client.WithTTL(f.ttl), "min-hold": client.WithMinHold(f.minHold), "max-hold": client.WithMaxHold(f.maxHold),
	} {
		if f.Changed(flag) {
			opts = append(opts, opt)
		}
	}
	if f.wait > 0 {
		opts = append(opts, client.WithMaxWait(time.Duration(f.wait)))
	}
	return claim, opts
}

func (f *runFlags) run(ctx context.Context, s *server, name string, argv []string) error {
	// A command that cannot run should not wait for the lock, or use up a --min-hold.
	path, err := exec.LookPath(argv[0])
	if err != nil {
		return cannotRun(argv[0], err)
	}
	var end ending
	err = s.use(ctx, func(c *client.Client) error {
		signals := make(chan os.Signal, 32)
		catch(signals, endingSignals)
		lease, sig, err := f.acquire(ctx, c, name, path, signals)
		switch {
		case sig != nil:
			end = endingBy(sig.(syscall.Signal))
			return nil
		case errors.Is(err, client.ErrBusy) || errors.Is(err, client.ErrWaitTimeout):
			return f.busy(ctx, s, c, name, err)
		case err != nil:
			return err
		}
		env := append(os.Environ(), "BATON_FENCE="+strconv.FormatInt(lease.Fence(), 10))
		end, err = supervise(lease, &exec.Cmd{Path: path, Args: argv, Env: env, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}, f.grace, signals)
		return cmp.Or(release(ctx, s, lease, name, end), err)
	})
	if err != nil {
		return err
	}
	end.passOnInterrupt()
	return exit(end.status, nil)
}

// catch leaves alone the signals that baton was started to ignore, as by nohup,
// so that the command ignores them too.
func catch(to chan<- os.Signal, signals []os.Signal) {
	for _, sig := range signals {
		if !signal.Ignored(sig) {
			signal.Notify(to, sig)
		}
	}
}

func cannotRun(program string, err error) error {
	status := exitCannotRun
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		status = exitNotFound
	}
	for errors.Unwrap(err) != nil { // each layer repeats the name
		err = errors.Unwrap(err)
	}
	if status == exitNotFound && strings.Contains(program, " ") {
		err = fmt.Errorf("%w; for a shell's command line, write -- sh -c 'SCRIPT'", err)
	}
	return exit(status, fmt.Errorf("cannot run %q: %w", program, err))
}

// release unlocks, and fails if the command may not have finished under the lock.
func release(ctx context.Context, s *server, lease *client.Lease, name string, end ending) error {
	if end.leftovers {
		warn(errors.New("stopped what the command left running in its process group"))
	}
	ctx, cancel := context.WithTimeout(ctx, s.attempt())
	defer cancel()
	err := lease.Unlock(ctx)
	switch lost := errors.Is(err, client.ErrNotHeld); {
	case lost && end.stopped:
		return exit(exitLost, fmt.Errorf("%w; stopped the command", context.Cause(lease.Context())))
	case lost:
		return exit(exitLost, fmt.Errorf("%w; the command ended with status %d, but not under the lock", err, end.status))
	case end.stopped:
		return exit(exitLost, fmt.Errorf("lock %q was about to run out, at its hold limit or for want of renewal; stopped the command", name))
	case err != nil:
		warn(fmt.Errorf("lock %q was not released, and will expire: %w", name, s.explain(err)))
	}
	return nil
}
