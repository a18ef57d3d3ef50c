package redisstore

import (
	"fmt"
	"hash/crc32"
	"strings"
	"time"
	"unsafe"
)

// tags is how many hash tags the names are spread over. A tag of our own keeps
// a name's braces from choosing the slot, and puts a fence mark in every slot
// that has a lock.
const tags = 1024

// layout builds the keys and channels of one prefix, in format version 1:
//
//	<prefix>:v1:{<tag>}:<name>           a lock
//	<prefix>:v1:{<tag>}fence             a fence mark; off a cluster only tag 000 has one
//	<prefix>:v1:{<tag>}state             the state of the group that shares that mark
//	<prefix>:v1:{<tag>}:<name>:<client>  channel: a client's lane of the lock's release channel
//	<prefix>:v1:client:<client>          channel: news for a client's holders
//	<prefix>:v1:{<tag>}client:<client>   channel: the same for one tag, where slots are enforced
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

func tagOf(name string) int {
	bytes := unsafe.Slice(unsafe.StringData(name), len(name)) // only read, and a copy would escape
	return int(crc32.ChecksumIEEE(bytes) % tags)
}

func (l layout) key(name string) string { return l.root + tagText[tagOf(name)] + ":" + name }
func (l layout) mark(tag int) string    { return l.root + tagText[tag] + "fence" }
func (l layout) state(tag int) string   { return l.root + tagText[tag] + "state" }

func (l layout) lane(name, client string) string { return l.key(name) + ":" + client }
func (l layout) inbox(client string) string      { return l.root + "client:" + client }

// tagInbox is inbox for the locks of one tag, in their slot.
func (l layout) tagInbox(tag int, client string) string {
	return l.root + tagText[tag] + "client:" + client
}

// name is the inverse of key.
func (l layout) name(key string) string { return key[min(len(key), len(l.root)+len("{000}:")):] }

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)

// pattern matches the lock keys, and no others.
func (l layout) pattern() string { return globEscaper.Replace(l.root) + "{???}:*" }

// millis rounds up, so that nothing expires early.
func millis(d time.Duration) int64 { return int64((d + time.Millisecond - 1) / time.Millisecond) }
