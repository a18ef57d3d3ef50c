package client

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/batonlock/baton/hooks"
	"github.com/batonlock/baton/store"
)

const (
	maxNames = 1 << 16
	maxSize  = math.MaxInt32
)

// Mode says whom a claim shares its name with.
type Mode uint8

const (
	// Exclusive shares with nobody.
	Exclusive Mode = iota
	// Write is Exclusive under another name in events.
	Write
	// Read shares with other readers.
	Read
	// Permits takes Claim.Permits of a semaphore of Claim.Size.
	Permits
	// Vacant keeps a name unheld, and shares with other Vacant claims. It never
	// waits, and is made after the claims that do.
	Vacant
)

var modes = [...]struct {
	store store.Mode
	kind  hooks.LockKind
}{
	Exclusive: {store.Exclusive, hooks.Mutex},
	Write:     {store.Exclusive, hooks.Write},
	Read:      {store.Shared, hooks.Read},
	Permits:   {store.Permits, hooks.Semaphore},
	Vacant:    {store.Vacant, hooks.Vacancy},
}

// String is the mode's name in events and inspection.
func (m Mode) String() string {
	if int(m) >= len(modes) {
		return fmt.Sprintf("Mode(%d)", uint8(m))
	}
	return string(modes[m].kind)
}

// Claim is one name of an Acquire, and how to take it.
type Claim struct {
	// Name is any 1 to 1,024 bytes.
	Name string
	Mode Mode
	// NoWait fails the call with ErrBusy instead of waiting for this name.
	NoWait bool
	// Force takes an exclusive lock from its holders, who get ErrLost, and ahead of
	// its waiters. It is done last, once every other claim has succeeded. A lock
	// that is only being kept stays so, unless Lease.Keep replaces its time.
	Force bool
	// Permits and Size are for the mode Permits.
	Permits, Size int
	// Content, if set, replaces WithContent for this name.
	Content string
	// Keep is how long the name stays locked after a call of Lease.Keep.
	Keep time.Duration
}

func (m Mode) exclusive() bool { return modes[m].store == store.Exclusive }

func checkName(name string) error {
	if name == "" {
		return invalid("the name is empty")
	}
	return checkLength("name", name, store.MaxName)
}

func (c *Claim) check() error {
	switch {
	case int(c.Mode) >= len(modes):
		return invalid("there is no %v", c.Mode)
	case c.Mode != Permits && (c.Permits != 0 || c.Size != 0):
		return invalid("a %v claim has no permits or size", c.Mode)
	case c.Mode == Permits && (c.Size < 1 || c.Size > maxSize):
		return invalid("the size is %d, outside 1 to %d", c.Size, maxSize)
	case c.Mode == Permits && (c.Permits < 1 || c.Permits > c.Size):
		return invalid("%d permits were asked for, outside 1 to the size %d", c.Permits, c.Size)
	case c.Force && !c.Mode.exclusive():
		return invalid("a %v claim cannot be forced", c.Mode)
	}
	return cmp.Or(checkName(c.Name), checkLength("content", c.Content, maxContent), checkDuration("time to keep", c.Keep, 0))
}

// stage orders the claims of one call. Only the first stage waits, and it goes
// by name, so calls cannot deadlock; the last cannot be undone.
func (c *Claim) stage() int {
	switch {
	case c.Force:
		return 2
	case c.Mode == Vacant:
		return 1
	default:
		return 0
	}
}

func claimsOf(names []string, noWait bool) []Claim {
	claims := make([]Claim, min(len(names), maxNames+1))
	for i := range claims {
		claims[i] = Claim{Name: names[i], NoWait: noWait}
	}
	return claims
}

// normalize checks claims, sorts them by name in place, and drops repeats.
func normalize(claims []Claim, label string) ([]Claim, error) {
	switch {
	case len(claims) == 0:
		return nil, invalid("there are no names")
	case len(claims) > maxNames:
		return claims[:1], invalid("there are over %d names", maxNames)
	case len(claims) > 1:
		slices.SortFunc(claims, func(a, b Claim) int { return strings.Compare(a.Name, b.Name) })
		claims = slices.Compact(claims)
	}
	for i := range claims {
		err := claims[i].check()
		if err == nil && i > 0 && claims[i].Name == claims[i-1].Name {
			err = invalid("the name is claimed in two different ways")
		}
		if err != nil {
			return claims, named(claims[i].Name, label, err)
		}
	}
	return claims, nil
}

func (c *Claim) waits() bool { return !c.NoWait && c.stage() == 0 }
