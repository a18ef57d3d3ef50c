package queue

import "time"

// Receipt tells when the server has answered for the tickets that a Leave gave
// up. A nil one has nothing to wait for.
type Receipt struct {
	pending int
	err     error
	done    chan struct{}
}

// track adds the tickets that p is giving up to r, which may be nil.
func (r *Receipt) track(p *party, now time.Time) *Receipt {
	for _, t := range p.leaving {
		if t.receipt != nil {
			continue
		}
		if r == nil {
			r = &Receipt{done: make(chan struct{})}
		}
		r.pending++
		if t.receipt = r; t.shaky {
			t.release(now) // rather than wait for its retry
		}
	}
	return r
}

func (r *Receipt) settle(err error) {
	if r == nil {
		return
	}
	if r.err == nil {
		r.err = err
	}
	if r.pending--; r.pending == 0 {
		close(r.done)
	}
}

var closed = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// Done is closed when every ticket is answered for.
func (r *Receipt) Done() <-chan struct{} {
	if r == nil {
		return closed
	}
	return r.done
}

// Err, once Done, is a server's error, or ErrLost if a lock was gone already.
func (r *Receipt) Err() error {
	if r == nil {
		return nil
	}
	return r.err
}
