package main

import (
	"math/rand/v2"
	"slices"
)

// A choice is one call: what it asks for, its keys on the overlap board, and the
// weight that it puts on each.
type choice struct {
	request
	keys   []int
	weight int64
}

// A chooser picks the calls of one goroutine.
type chooser struct {
	*crew
	worker int // within the process
	random *rand.Rand
	zipf   *rand.Zipf
}

func newChooser(c *crew, worker int) *chooser {
	random := rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64()))
	ch := &chooser{crew: c, worker: worker, random: random}
	if c.Zipf > 0 {
		ch.zipf = rand.NewZipf(random, c.Zipf, 1, uint64(c.Keys-1))
	}
	return ch
}

func (c *chooser) next() choice {
	next := choice{weight: c.capacity()}
	for len(next.keys) < max(c.Together, 1) {
		key := c.key()
		if !slices.Contains(next.keys, key) {
			next.keys = append(next.keys, key)
			next.names = append(next.names, c.names[key])
		}
	}
	next.read = c.random.Float64() < c.ReadShare
	if next.read || c.Permits > 0 {
		next.weight = 1
	}
	return next
}

func (c *chooser) key() int {
	switch {
	case c.ownKeys():
		return c.proc*c.Workers + c.worker
	case c.Zipf > 0:
		return int(c.zipf.Uint64())
	case c.HomeShare > 0:
		home := c.proc
		if c.random.Float64() >= c.HomeShare {
			home = (c.proc + 1 + c.random.IntN(c.Procs-1)) % c.Procs
		}
		return home + c.Procs*c.random.IntN(c.Keys/c.Procs)
	}
	return c.random.IntN(c.Keys)
}
