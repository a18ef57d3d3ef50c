package delay_test

import (
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/bench/internal/delay"
)

const oneWay = 30 * time.Millisecond

func connect(t *testing.T) (near, far net.Conn) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	line, err := delay.NewLine(oneWay)
	require.NoError(t, err)
	near, err = line.Dial(t.Context(), "tcp", listener.Addr().String())
	require.NoError(t, err)
	far, err = listener.Accept()
	require.NoError(t, err)
	t.Cleanup(func() {
		_, _, _ = near.Close(), far.Close(), listener.Close()
		line.Close()
	})
	return near, far
}

func TestEachDirectionIsDelayedAndPipelined(t *testing.T) {
	t.Parallel()
	near, far := connect(t)
	for _, way := range []struct{ from, to net.Conn }{{far, near}, {near, far}} {
		const writes = 200
		start := time.Now()
		for i := range byte(writes) {
			_, err := way.from.Write([]byte{i})
			require.NoError(t, err)
		}
		for i := range byte(writes) {
			got := make([]byte, 1)
			_, err := io.ReadFull(way.to, got)
			require.NoError(t, err)
			require.Equal(t, i, got[0])
			require.GreaterOrEqual(t, time.Since(start), oneWay)
		}
		require.Less(t, time.Since(start), writes*oneWay/2, "the writes took turns")
	}
}

func TestReadEndsWithItsDeadlineAndWithTheConnection(t *testing.T) {
	t.Parallel()
	near, far := connect(t)
	require.NoError(t, near.SetReadDeadline(time.Now().Add(time.Millisecond)))
	_, err := near.Read(make([]byte, 1))
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)

	require.NoError(t, near.SetReadDeadline(time.Time{}))
	require.NoError(t, far.Close())
	_, err = near.Read(make([]byte, 1))
	require.ErrorIs(t, err, io.EOF)
}
