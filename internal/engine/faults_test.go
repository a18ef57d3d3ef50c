package engine_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/internal/memstore"
)

func TestALostLockStaysUntilEachLeaseOnItHasUnlocked(t *testing.T) {
	inSite(t, memstore.Options{}, func(t *testing.T, s *site) {
		closing, other := s.process(client.WithReentry(2)), s.process()
		outer := closing.lock("k")
		inner := closing.must(closing.Lock(outer.Context(), "k"))
		require.NoError(t, closing.Close())

		s.unlock(inner)
		assert.Len(t, other.inspect("k").Holders, 1, "the outer lease's work may still be running")
		s.unlock(outer)
		assert.Empty(t, other.inspect("k").Holders)
	})
}
