package mysqlstore_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/internal/test/harness"
)

// The Example needs a server, so it has no Output and runs here.
func TestExample(t *testing.T) {
	t.Parallel()
	require.NoError(t, restock(t.Context(), harness.MySQL(t).NewDatabase(t).DSN()))
}
