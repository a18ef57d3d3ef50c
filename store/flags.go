package store

// Flags tell a store how to treat a ticket. They are part of its id, so they
// cost no room in a stored format, and never change.
type Flags uint8

const (
	// Lingers marks a ticket that its client may keep while it has no use for it.
	Lingers Flags = 1 << iota
	// Joint marks a ticket of a call that waits for several names at once.
	Joint
	// Ordered marks a ticket of a call that waits for several names in byte order.
	Ordered
	// Beats marks a ticket whose client sends Beats. Any other ticket is a release's
	// that renews each waiter itself: it expires [WaitTTL] after its last Acquire
	// or Renew, and keeps that expiry when it is granted.
	Beats
)

// Letter is the byte at [ClientLen] in the id of a ticket with flags f: 'A' plus
// f. Tickets with no flags have a digit there.
func (f Flags) Letter() byte { return 'A' + byte(f) }

// FlagsOf returns the flags in a ticket's id.
func FlagsOf(id string) Flags {
	if len(id) <= ClientLen || id[ClientLen] < 'A' {
		return 0
	}
	return Flags(id[ClientLen] - 'A')
}

// Want says why a holder should think of giving its lock back. A higher value
// says more.
type Want uint8

const (
	// WantNone means that nobody waits, or that the holder need not know.
	WantNone Want = iota
	// WantAny tells a ticket that lingers that someone waits, or has tried the lock.
	WantAny
	// WantOrdered tells a joint ticket that an Ordered one waits behind it.
	WantOrdered
	// WantPlain tells a joint ticket that one waits that is neither Joint nor Ordered.
	WantPlain
	// WantOlder tells a joint ticket that one waits that ranks before it.
	WantOlder
)

// WantedBy says what a holder with flags f must be told of a waiter. older says
// that the waiter ranks before it.
func (f Flags) WantedBy(waiter Flags, older bool) Want {
	switch joint := f&Joint != 0; {
	case joint && older:
		return WantOlder
	case joint && waiter&(Joint|Ordered) == 0:
		return WantPlain
	case joint && waiter&Ordered != 0:
		return WantOrdered
	case f&Lingers != 0:
		return WantAny
	default:
		return WantNone
	}
}
