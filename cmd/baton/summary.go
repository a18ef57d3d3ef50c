package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/batonlock/baton/client"
)

// modeNames are the words of run's flags.
var modeNames = map[client.Mode]string{
	client.Exclusive: "exclusive", client.Read: "shared", client.Permits: "permits", client.Vacant: "vacant",
}

// mode is t's mode, with permits of size if it is a semaphore's.
func mode(t client.TicketInfo, permits, size int) string {
	text := modeNames[t.Mode]
	if t.Mode == client.Permits {
		text += fmt.Sprintf(" %d/%d", permits, size)
	}
	if t.Kept {
		text += " (kept)"
	} else if t.Idle {
		text += " (idle)"
	}
	return text
}

func process(t client.TicketInfo) string { return show(t.Host) + ":" + strconv.Itoa(t.PID) }

func atWork(t client.TicketInfo) bool { return !t.Kept && !t.Idle }

// mainHolder returns the holder that is most likely to be in the way: one that
// waits for another lock, or else the oldest that is at work. lock must have holders.
func mainHolder(lock client.LockInfo) client.TicketInfo {
	rank := func(t client.TicketInfo) int {
		switch {
		case t.WaitsFor != "":
			return 2
		case atWork(t):
			return 1
		default:
			return 0
		}
	}
	return slices.MaxFunc(lock.Holders, func(a, b client.TicketInfo) int {
		return cmp.Or(rank(a)-rank(b), cmp.Compare(a.Age, b.Age))
	})
}

// summary is the cells that say, in one row, who holds a lock.
type summary struct {
	mode, holder, held, left, place, waitsFor, label, content string
}

func summarize(lock client.LockInfo) summary {
	if len(lock.Holders) == 0 {
		return summary{mode: "-", holder: "-", held: "-", left: "-"}
	}
	t := mainHolder(lock)
	s := summary{
		mode:     mode(t, lock.PermitsInUse, lock.Size),
		holder:   process(t),
		held:     heldFor(t),
		left:     brief(t.TimeLeft),
		place:    clip(show(t.Place), 40),
		waitsFor: clip(show(t.WaitsFor), 40),
		label:    clip(show(t.Label), 24),
		content:  clip(show(t.Content), 40),
	}
	if others := len(lock.Holders) - 1; others > 0 {
		s.holder += fmt.Sprintf(" +%d", others)
	}
	return s
}

// heldFor gives an idle holder no age, which would read as that of a long hold.
func heldFor(t client.TicketInfo) string {
	if t.Idle {
		return "-"
	}
	return brief(t.Age)
}
