package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/batonlock/baton/client"
)

func newLs(s *server) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "ls [PATTERN]",
		Short: "List the locks in use",
		Long: `List the locks that are held or awaited, by name.

PATTERN must match a whole name: * is any text, ? any character, [a-z] one of a
set, and \ takes the next character as it is.`,
		Example: `  baton ls
  baton ls 'sku:*' --json | jq -r '.[].name'`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			match, err := matcher(args)
			if err != nil {
				return err
			}
			return s.use(cmd.Context(), func(c *client.Client) error {
				locks, err := list(cmd.Context(), c, match)
				if err != nil {
					return err
				}
				slices.SortFunc(locks, func(a, b client.LockInfo) int { return strings.Compare(a.Name, b.Name) })
				if asJSON {
					return output(func(w *bufio.Writer) { writeListJSON(w, s.prefixInUse, locks) })
				}
				if len(locks) == 0 {
					defer warn(errors.New("found no locks " + s.underPrefix()))
				}
				return printLines(listTable(locks))
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array, with every holder and waiter")
	return cmd
}

// matcher returns the filter for an optional pattern.
func matcher(args []string) (func(name string) bool, error) {
	if len(args) == 0 {
		return nil, nil
	}
	// A slash is nothing special in a name, so path.Match gets a noncharacter for it.
	unslash := func(s string) string { return strings.ReplaceAll(s, "/", "\uFDD0") }
	pattern := unslash(args[0])
	if _, err := path.Match(pattern, ""); err != nil {
		return nil, usagef(`bad pattern %q: write \[ for a bracket and \\ for a backslash`, args[0])
	}
	return func(name string) bool {
		matched, _ := path.Match(pattern, unslash(name))
		return matched
	}, nil
}

func list(ctx context.Context, c *client.Client, match func(string) bool) (locks []client.LockInfo, _ error) {
	for lock, err := range c.List(ctx, match) {
		if err != nil {
			return nil, err
		}
		locks = append(locks, lock)
	}
	return locks, nil
}

func listTable(locks []client.LockInfo) []string {
	rows := [][]string{{"NAME", "MODE", "HOLDER", "HELD", "LEFT", "WAITERS", "PLACE", "WAITS FOR", "LABEL", "CONTENT"}}
	for _, lock := range locks {
		s := summarize(lock)
		rows = append(rows, []string{
			show(lock.Name), s.mode, s.holder, s.held, s.left, strconv.Itoa(lock.Waiting), s.place, s.waitsFor, s.label, s.content,
		})
	}
	return table(rows)
}

func writeListJSON(w *bufio.Writer, prefix string, locks []client.LockInfo) {
	fmt.Fprint(w, "[")
	for i, lock := range locks {
		if i > 0 {
			fmt.Fprint(w, ",\n")
		}
		writeJSON(w, prefix, lock)
	}
	fmt.Fprintln(w, "]")
}

// output runs write on standard output, and fails if any of it was not written.
func output(write func(*bufio.Writer)) error {
	w := bufio.NewWriterSize(os.Stdout, 64<<10)
	write(w)
	if err := w.Flush(); err != nil {
		return exit(exitFailed, err)
	}
	return nil
}

func printLines(lines []string) error {
	return output(func(w *bufio.Writer) {
		for _, line := range lines {
			fmt.Fprintln(w, line)
		}
	})
}
