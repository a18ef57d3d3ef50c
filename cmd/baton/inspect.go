package main

import (
	"bufio"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/batonlock/baton/client"
)

func newInspect(s *server) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "inspect NAME",
		Short: "Show who holds a lock, and who waits for it",
		Example: `  baton inspect backup
  baton inspect backup --json | jq -r '.holders[].fence'`,
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object")
	return s.onName(cmd, 0, func(ctx context.Context, c *client.Client, name string) error {
		lock, err := c.Inspect(ctx, name)
		if err != nil {
			return err
		}
		if asJSON {
			return output(func(w *bufio.Writer) {
				writeJSON(w, s.prefixInUse, lock)
				fmt.Fprintln(w)
			})
		}
		if len(lock.Holders)+len(lock.Waiters) == 0 {
			return printLines([]string{show(name) + " is free " + s.underPrefix()})
		}
		return printLines(describe(lock))
	})
}

func describe(lock client.LockInfo) []string {
	rows := [][]string{{"STATE", "MODE", "PROCESS", "FOR", "LEFT", "FENCE", "TRACE", "PLACE", "WAITS FOR", "LABEL", "CONTENT"}}
	add := func(t client.TicketInfo, state, left, fence string) {
		rows = append(rows, []string{
			state, mode(t, t.Permits, t.Size), process(t), heldFor(t), left, fence,
			show(t.TraceID), show(t.Place), show(t.WaitsFor), show(t.Label), show(t.Content),
		})
	}
	for _, t := range lock.Holders {
		add(t, "holds", brief(t.TimeLeft), strconv.FormatInt(t.Fence, 10))
	}
	for i, t := range lock.Waiters {
		add(t, fmt.Sprint("waits #", i+1), "-", "-")
	}
	title := fmt.Sprintf("%s: %d holding, %d waiting", show(lock.Name), len(lock.Holders), lock.Waiting)
	if lock.Size > 0 {
		title += fmt.Sprintf(", %d of %d permits in use", lock.PermitsInUse, lock.Size)
	}
	lines := append([]string{title, ""}, table(rows)...)
	if unlisted := lock.Waiting - len(lock.Waiters); unlisted > 0 {
		lines = append(lines, "", fmt.Sprintf("Waiters without a row of their own, in the processes above: %d", unlisted))
	}
	return lines
}

// releaseAllowance is how long a forced release may take on a healthy server: it
// waits to hear whose turn it is, and then until the next caller can enter.
const releaseAllowance = 2500 * time.Millisecond

func newUnlock(s *server) *cobra.Command {
	var (
		force  bool
		fence  int64
		reason string
	)
	cmd := &cobra.Command{
		Use:   "unlock NAME --force",
		Short: "Take a lock from its holders",
		Long: `Take a lock from its holders, and let the next waiter in. The holders are told,
but only their fences stop work that is already under way.

The status is 1 if nobody holds the lock, or nobody with that fence.`,
		Example: `  baton unlock backup --force --reason 'the host is down'
  baton unlock backup --force --fence 1841019203948576768`,
		PreRunE: func(*cobra.Command, []string) error {
			if !force {
				return usagef("unlock takes the lock from a holder that may still be working; add --force to do that")
			}
			return nil
		},
	}
	cmd.Flags().BoolVarP(&force, "force", "f", false, "confirm that the holder may still be working")
	cmd.Flags().Int64Var(&fence, "fence", 0, "release only the holder with this `fence`, as inspect showed it")
	cmd.Flags().StringVar(&reason, "reason", "baton unlock", "what the holders are told, in up to 256 bytes")
	return s.onName(cmd, releaseAllowance, func(ctx context.Context, c *client.Client, name string) (err error) {
		if cmd.Flags().Changed("fence") {
			err = c.ForceReleaseIf(ctx, name, fence, reason)
		} else {
			err = c.ForceRelease(ctx, name, reason)
		}
		if err != nil {
			return err
		}
		return printLines([]string{"Released " + show(name)})
	})
}

// onName makes cmd a command that does one request about one lock, which may
// take allowance beyond the server's timeout.
func (s *server) onName(cmd *cobra.Command, allowance time.Duration, do func(context.Context, *client.Client, string) error) *cobra.Command {
	quoted := cmd.Flags().Bool("quoted", false, `read NAME as the tables print an unusual one, such as '"a\x00b"'`)
	cmd.Args = cobra.ExactArgs(1)
	cmd.ValidArgsFunction = s.completeName
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		name := args[0]
		if *quoted {
			if name, err = strconv.Unquote(name); err != nil {
				return usagef("with --quoted, NAME must be a string in double quotes, as the tables print it")
			}
		}
		return s.use(cmd.Context(), func(c *client.Client) error {
			ctx, cancel := context.WithTimeout(cmd.Context(), s.timeout+allowance)
			defer cancel()
			return do(ctx, c, name)
		})
	}
	return cmd
}

// completeName offers the names of live locks: as many as it finds while a person waits.
func (s *server) completeName(cmd *cobra.Command, args []string, begun string) (names []string, _ cobra.ShellCompDirective) {
	const patience, most = time.Second, 1000
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), patience)
	defer cancel()
	_ = s.use(ctx, func(c *client.Client) error { // a shell has no place for an error
		for lock, err := range c.List(ctx, func(name string) bool { return strings.HasPrefix(name, begun) }) {
			if err != nil || len(names) == most {
				break
			}
			if !strings.ContainsFunc(lock.Name, shellSyntax) {
				names = append(names, lock.Name)
			}
		}
		return nil
	})
	slices.Sort(names)
	return names, cobra.ShellCompDirectiveNoFileComp
}

// shellSyntax keeps a name out of completions, whose words some shells expand.
func shellSyntax(r rune) bool {
	return unprintable(r) || strings.ContainsRune(" $`\\\"'!;&|<>()*?[]{}~#\uFFFD", r)
}
