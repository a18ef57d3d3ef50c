package testenv

import "errors"

// A Migration is a slot on its way from one primary to another.
type Migration struct {
	Slot     int
	From, To *Redis
	cluster  *Cluster
}

// BeginMigration marks the slot of key as moving to another primary, and moves no key yet.
func (c *Cluster) BeginMigration(key string) (*Migration, error) {
	slot, err1 := c.Slot(key)
	from, err2 := c.Primary(key)
	layout, err3 := c.layout()
	if err := errors.Join(err1, err2, err3); err != nil {
		return nil, err
	}
	m := &Migration{Slot: slot, From: from, cluster: c}
	for _, s := range layout {
		if s.primary != from {
			m.To = s.primary
		}
	}
	if err := m.setSlot(m.To, "importing", m.From); err != nil {
		return nil, err
	}
	return m, m.setSlot(m.From, "migrating", m.To)
}

// Move moves up to n of the slot's keys and returns how many it found.
func (m *Migration) Move(n int) (int, error) {
	reply, err := m.From.do("cluster", "getkeysinslot", m.Slot, n)
	keys, _ := reply.([]any)
	if len(keys) == 0 {
		return 0, err
	}
	_, err = m.From.do(append([]any{"migrate", host, m.To.port, "", 0, 5000, "keys"}, keys...)...)
	return len(keys), err
}

// Finish moves the remaining keys, hands the slot over and waits until every node knows.
func (m *Migration) Finish() error {
	for {
		moved, err := m.Move(1000)
		if err != nil {
			return err
		}
		if moved == 0 {
			break
		}
	}
	for _, n := range []*Redis{m.To, m.From} {
		if err := m.setSlot(n, "node", m.To); err != nil {
			return err
		}
	}
	return m.cluster.Settle()
}

func (m *Migration) setSlot(on *Redis, state string, other *Redis) error {
	_, err := on.do("cluster", "setslot", m.Slot, state, m.cluster.ids[other])
	return err
}
