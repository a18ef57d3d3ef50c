package redisstore

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
	"time"

	"github.com/batonlock/baton/store"
)

// tags is how many hash tags the names are spread over. A tag of our own keeps
// a name's braces from choosing the slot, and puts a fence mark in every slot
// that has a lock.
const tags = 1024

// layout builds the keys and channels of one prefix, in format version 1:
//
//	<prefix>:v1:{<tag>}:<name>           a lock
//	<prefix>:v1:{<tag>}fence             a fence mark; off a cluster only tag 000 has one
//	<prefix>:v1:{<tag>}:<name>:<client>  channel: a client's lane of the lock's release channel
//	<prefix>:v1:client:<client>          channel: a client's holds that were taken away
//	<prefix>:v1:doubt                    channel: locks that lost a ticket
//
// A prefix has no braces, so the first one in a key ends it.
type layout struct {
	root string // "<prefix>:v1:"
}

var tagText = func() (text [tags]string) {
	for tag := range text {
		text[tag] = fmt.Sprintf("{%03x}", tag)
	}
	return text
}()

func tagOf(name string) int { return int(crc32.ChecksumIEEE([]byte(name)) % tags) }

func (l layout) key(name string) string { return l.root + tagText[tagOf(name)] + ":" + name }
func (l layout) mark(tag int) string    { return l.root + tagText[tag] + "fence" }

func (l layout) lane(name, client string) string { return l.key(name) + ":" + client }
func (l layout) inbox(client string) string      { return l.root + "client:" + client }
func (l layout) doubt() string                   { return l.root + "doubt" }

// name is the inverse of key.
func (l layout) name(key string) string { return key[min(len(key), len(l.root)+len("{000}:")):] }

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)

// pattern matches the lock keys, and no others.
func (l layout) pattern() string { return globEscaper.Replace(l.root) + "{???}:*" }

// millis rounds up, so that nothing expires early.
func millis(d time.Duration) int64 { return int64((d + time.Millisecond - 1) / time.Millisecond) }

// encodeRequest writes the part of a ticket that does not change:
//
//	<mode> <weight> <size> <owner> <min hold> <trace> <pid> <len(host)> <len(label)> <host><label><content>
//
// The script reads up to the trace. The users' text comes last and is never parsed there.
func encodeRequest(r *store.Request) []byte {
	b := make([]byte, 0, 40+len(r.Owner)+len(r.Trace)+len(r.Host)+len(r.Label)+len(r.Content))
	word := func(s string) { b = append(append(b, cmp.Or(s, "-")...), ' ') }
	number := func(n int64) { b = append(strconv.AppendInt(b, n, 10), ' ') }
	b = append(b, byte(r.Mode), ' ')
	number(int64(r.Weight))
	number(int64(r.Size))
	word(r.Owner)
	number(millis(r.MinHold))
	word(r.Trace)
	number(int64(r.PID))
	number(int64(len(r.Host)))
	number(int64(len(r.Label)))
	return append(append(append(b, r.Host...), r.Label...), r.Content...)
}

// record reads a stored value field by field. After a field that is missing or
// malformed, bad is set.
type record struct {
	rest string
	bad  bool
}

func (r *record) word() string {
	word, rest, ok := strings.Cut(r.rest, " ")
	r.rest, r.bad = rest, r.bad || !ok || word == ""
	return word
}

func (r *record) number() int64 { return r.parse(r.word()) }

// digits reads a number of fixed width.
func (r *record) digits(width int64) int64 { return r.parse(r.bytes(width)) }

func (r *record) parse(text string) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	r.bad = r.bad || err != nil
	return n
}

func (r *record) bytes(n int64) string {
	if n < 0 || n > int64(len(r.rest)) {
		r.bad = true
		return ""
	}
	text := r.rest[:n]
	r.rest = r.rest[n:]
	return text
}

// request reads what encodeRequest wrote into t.
func (r *record) request(t *store.Ticket) {
	if mode := r.word(); mode != "" {
		t.Mode = store.Mode(mode[0])
	}
	t.Weight, t.Size = int(r.number()), int(r.number())
	r.word()   // owner
	r.number() // min hold
	t.Trace = strings.TrimPrefix(r.word(), "-")
	t.PID = int(r.number())
	host, label := r.number(), r.number()
	t.Host, t.Label = r.bytes(host), r.bytes(label)
	t.Content = r.rest
}
