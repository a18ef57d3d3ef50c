// Package engine is a client's half of the lock queue: it gets tickets from the store
// for the goroutines that ask, and lets them in by turns. Package client is its public
// face, and package store specifies the server's half.
//
// # Glossary
//
//	lease    one call that locks, from its start to its Unlock ([Lease])
//	attempt  a lease's progress while it lacks a name
//	hold     one name of one lease, asked for or held
//	ticket   one place in the server's queue for a name
//	party    holds that asked for the same thing at about the same time, and share a ticket
//	line     this client's parties on one name
//	turn     the time for which one hold is seated on a granted ticket
//	cohort   calls for several names that queue together
//	message  one operation on its way to the server
//	notice   news that the server pushes
//	note     what a ticket tells the server of the callers that use it
//	stall    a long wait of a caller that holds other locks
//
// # One Lock and one Unlock
//
// [Acquire] makes a lease and an attempt, whose hold boards a party. A new party issues a
// ticket, and its message goes through the batcher to the store. The grant comes back as a
// reply (ticket.answered) or a notice (ticket.notice). Then party.advance, which runs after
// every change, seats the hold and starts its watchdog, and the attempt wakes the caller.
// [Lease.Unlock] ends the context and takes the hold off its seat, and party.advance seats
// the next or releases the ticket.
//
// # States
//
//	lease    acquiring -> held -> unlocked
//	                        `-> lost -^
//
//	hold     waiting <-> seated -> left      (back to waiting only to yield; see below)
//	            `-------------------^
//
//	ticket   sending -> queued -> granted -> leaving -> gone      (any may be skipped)
//
// # Turns
//
// Callers that ask for the same thing within one fair window form a party. When its ticket
// is granted they take turns in memory, readers all at once, so one round trip serves them
// all. The whole policy:
//
//   - A party takes its place when it forms, so nobody is overtaken by a caller that came
//     over a window later. After its grant a party of several writers takes as many
//     again at most, which halves the hand-overs of a hot key. With no such bound a busy
//     process could keep a lock for the whole window.
//   - Each turn has a fence of its own: the grant's number, and the count of turns in the
//     low [TurnBits]. Past those, the ticket reserves more numbers.
//   - A turn starts with two thirds of its TTL or more, and only within [store.TurnWindow]
//     of the server's last word on the ticket; otherwise the ticket is confirmed first.
//     The server keeps rivals out for that long after a forced release.
//   - A turn that lasts is described in a note, and the next one then needs a note too.
//     So a forced release can be aimed at one caller, at no cost to short turns.
//   - A party that wants permits starts with one ticket, since short holds pass through
//     one seat faster than more could be fetched. If callers still wait after a moment, it
//     asks for a ticket for each, in the same place.
//   - A caller whose lease runs out keeps its seat for a margin, for its work to stop.
//   - If the ticket is taken away, the callers that wait get a new one in the same place.
//
// A party that lingers is the exception to the first rule. It keeps its ticket and takes new
// callers for as long as the server has told it of nobody else who wants the lock. Once
// recalled, it is an ordinary party.
//
// # Several names
//
// A call for several names has a rank, the time at which it queued, and every queue serves
// such calls by rank. It first queues on all its names at once, as a joint call. What it is
// granted while it still lacks a name is provisional:
//
//   - An older waiter gets it at once. So the oldest call never waits for a younger one
//     that has yet to enter, and joint calls cannot deadlock or starve each other.
//   - Any other waiter may be nesting locks, and may hold the very name that the call lacks.
//     So after a short patience the call starts again in byte order, with its rank. It then
//     waits only for a name that sorts after all that it holds, as a nesting caller does.
//   - After a long patience it goes in order in any case, and keeps its places up to the
//     first name that it lacks. So no deadlock can rest on a notice that was
//     lost, and where there are none it goes in order from the start.
//
// Joint calls that would wait for each other gather in a cohort, for a fair window at most,
// and share tickets. Within it, a call that lacks a name lends its seats to one that can
// then enter.
//
// # Waiting, and lost data
//
// Waiting tickets are not renewed. Every [store.Heartbeat] the client sends one Beat for all
// of them. Its reply also tells of a pause: the server may have lost data, and grants
// nothing for a moment. Every ticket is then in doubt. Holders are put back with their
// numbers, or lost if the pause ends first, and waiters queue again by rank.
//
// # Deadlocks
//
// A caller that holds locks and has waited a second for another is stalled, and says so in
// the notes of what it holds. Its client then follows such notes from lock to lock. If they
// lead back to the stall twice in a row, the newest stall of that cycle fails. Every client
// picks the same one.
//
// # Mutexes
//
// Engine.mu guards the queue: lines, parties, tickets, attempts and the holds' seats.
// Nothing blocks under it, no user's code runs under it, and long loops let go of it.
// Lease.mu and hold.mu guard what the end of a context needs, so the watchdog never waits
// for Engine.mu. They are taken in that order.
package engine
