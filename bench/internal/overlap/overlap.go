// Package overlap detects holders that are inside a lock together when they
// should not be, across processes and with no round trip: each adds its weight
// to a counter in a file that all of them map.
package overlap

import (
	"errors"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A counter fills a cache line, so that different keys do not slow each other.
type counter struct {
	weight atomic.Int64
	_      [56]byte
}

// A Board holds the weight that is inside each key.
type Board struct {
	mapping  []byte
	counters []counter
	capacity int64
}

// Open maps the file at path, which it creates if need be, as a board of keys
// that each admit capacity.
func Open(path string, keys int, capacity int64) (*Board, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	size := keys * int(unsafe.Sizeof(counter{}))
	sizeErr := file.Truncate(int64(size))
	mapping, mapErr := unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err := errors.Join(sizeErr, mapErr, file.Close()); err != nil {
		return nil, err
	}
	return &Board{mapping, unsafe.Slice((*counter)(unsafe.Pointer(&mapping[0])), keys), capacity}, nil
}

// Enter records a holder, and reports whether it takes any key past its capacity.
func (b *Board) Enter(keys []int, weight int64) (overlap bool) {
	for _, key := range keys {
		if b.counters[key].weight.Add(weight) > b.capacity {
			overlap = true
		}
	}
	return overlap
}

// Leave undoes Enter. Call it before the unlock.
func (b *Board) Leave(keys []int, weight int64) {
	for _, key := range keys {
		b.counters[key].weight.Add(-weight)
	}
}

// Close unmaps the board, which must no longer be in use.
func (b *Board) Close() error { return unix.Munmap(b.mapping) }
