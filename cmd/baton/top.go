package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/batonlock/baton/client"
)

// Terminal control sequences.
const (
	enterScreen = "\x1b[?1049h\x1b[?25l" // the alternate screen, with no cursor
	leaveScreen = "\x1b[?25h\x1b[?1049l"
	home        = "\x1b[H"
	clearLine   = "\x1b[K"
	clearBelow  = "\x1b[J"
	reverse     = "\x1b[7m"
	plain       = "\x1b[m"
)

func newTop(s *server) *cobra.Command {
	var interval time.Duration
	cmd := &cobra.Command{
		Use:   "top [PATTERN]",
		Short: "Watch the most contended locks",
		Long: `Watch the locks with the most waiters. Press q to leave. PATTERN is that of ls.

When the output is not a terminal, top prints the first 20 once.`,
		Example:           `  baton top 'sku:*' --interval 5s`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			match, err := matcher(args)
			if err != nil {
				return err
			}
			if interval < 100*time.Millisecond {
				return usagef("--interval must be at least 100ms")
			}
			return s.use(cmd.Context(), func(c *client.Client) error {
				take := func(ctx context.Context) survey { return takeSurvey(ctx, s, c, match) }
				if isTerminal(os.Stdout) {
					watch(cmd.Context(), interval, take)
					return nil
				}
				once := take(cmd.Context())
				if once.err != nil {
					return exit(exitUnavailable, once.err)
				}
				return printLines(once.lines(160, 20))
			})
		},
	}
	cmd.Flags().DurationVarP(&interval, "interval", "i", time.Second, "pause between scans")
	return cmd
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// screenSize falls back to the classic size for a terminal that reports none.
func screenSize(f *os.File) (width, height int) {
	width, height, _ = term.GetSize(int(f.Fd()))
	return cmp.Or(width, 80), cmp.Or(height, 24)
}

// survey is one scan of the locks, the most contended first.
type survey struct {
	where string
	at    time.Time
	locks []client.LockInfo
	err   error
}

func oldest(tickets []client.TicketInfo) (age time.Duration) {
	for _, t := range tickets {
		if atWork(t) {
			age = max(age, t.Age)
		}
	}
	return age
}

func takeSurvey(ctx context.Context, s *server, c *client.Client, match func(string) bool) survey {
	locks, err := list(ctx, c, match)
	if err != nil {
		err = s.explain(err)
	}
	slices.SortFunc(locks, func(a, b client.LockInfo) int {
		return cmp.Or(b.Waiting-a.Waiting, cmp.Compare(oldest(b.Waiters), oldest(a.Waiters)),
			cmp.Compare(oldest(b.Holders), oldest(a.Holders)), strings.Compare(a.Name, b.Name))
	})
	return survey{s.where + ", " + s.underPrefix(), time.Now(), locks, err}
}

// headerLine is the index of the table's header among a survey's lines.
const headerLine = 3

// lines shows up to most locks, in lines of up to width columns.
func (v survey) lines(width, most int) []string {
	lines := []string{v.at.Format(time.TimeOnly) + "  " + printable(v.where)}
	if v.err != nil {
		lines = append(lines, oneLine(v.err))
	} else {
		lines = append(lines, v.totals(), "")
		lines = append(lines, topTable(v.locks[:min(len(v.locks), most)], min(width/3, 60))...)
	}
	for i := range lines {
		lines[i] = clip(lines[i], width)
	}
	return lines
}

func (v survey) totals() string {
	var contended, waiting int
	for _, lock := range v.locks {
		contended += min(lock.Waiting, 1)
		waiting += lock.Waiting
	}
	return fmt.Sprintf("%d in use, %d contended, %d waiting", len(v.locks), contended, waiting)
}

func topTable(locks []client.LockInfo, nameWidth int) []string {
	rows := [][]string{{"NAME", "WAITERS", "LONGEST", "HELD", "HOLDER", "MODE", "PLACE", "WAITS FOR", "LABEL"}}
	for _, lock := range locks {
		s := summarize(lock)
		rows = append(rows, []string{
			clip(show(lock.Name), nameWidth), strconv.Itoa(lock.Waiting), longestWait(lock), s.held, s.holder, s.mode, s.place, s.waitsFor, s.label,
		})
	}
	return table(rows)
}

func longestWait(lock client.LockInfo) string {
	switch {
	case len(lock.Waiters) > 0:
		return brief(oldest(lock.Waiters))
	case lock.Waiting > 0:
		return "?" // they share a holder's place in the queue, so the server has only their number
	default:
		return "-"
	}
}

// watch draws surveys until a key or a signal ends it. An outage is shown, and waited out.
func watch(ctx context.Context, interval time.Duration, take func(context.Context) survey) {
	ctx, quit := signal.NotifyContext(ctx, endingSignals...)
	defer quit()
	if saved, err := term.MakeRaw(int(os.Stdin.Fd())); err == nil {
		defer func() { _ = term.Restore(int(os.Stdin.Fd()), saved) }()
		go func() {
			defer quit()
			for keys := bufio.NewReader(os.Stdin); ; {
				if key, err := keys.ReadByte(); err != nil || strings.IndexByte("qQ\x03\x04", key) >= 0 {
					return
				}
			}
		}()
	}
	enableEscapes(os.Stdout)
	fmt.Print(enterScreen, home, "Scanning…")
	defer fmt.Print(leaveScreen)

	surveys := make(chan survey)
	go func() {
		for ; ctx.Err() == nil; time.Sleep(interval) {
			select {
			case surveys <- take(ctx):
			case <-ctx.Done():
			}
		}
	}()
	var latest survey
	var drawn string
	for resized := time.Tick(200 * time.Millisecond); ; {
		select {
		case <-ctx.Done():
			return
		case latest = <-surveys:
		case <-resized:
		}
		if frame := latest.frame(screenSize(os.Stdout)); frame != drawn && !latest.at.IsZero() {
			fmt.Print(frame)
			drawn = frame
		}
	}
}

// frame repaints the screen in one write. It leaves the last column alone, where
// terminals differ on wrapping.
func (v survey) frame(width, height int) string {
	v.where += "  (q quits)"
	lines := v.lines(width-1, max(height-headerLine-1, 0))
	if len(lines) > headerLine {
		lines[headerLine] = reverse + lines[headerLine] + plain
	}
	return home + strings.Join(lines[:min(len(lines), height)], clearLine+"\r\n") + clearBelow
}
