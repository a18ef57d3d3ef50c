package redisstore

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/store"
)

const (
	seedID     = "BBBBBBBBBBBBBBBBI000000002"
	seedGrant  = "9000000000000" + "1700000000000002"
	seedTicket = seedID + seedID + seedGrant + "0" + "1700000000000" + "000000010000"
)

func FuzzAnyStoredTicketIsReadOrRefused(f *testing.F) {
	f.Add(seedTicket + "p 2 4 - 0 - 2 1 3 bjobtext")
	f.Add(seedTicket + "x 1 0 - 0 - 2 4611686018427387903 4611686018427387903 b")
	f.Add(seedTicket + " 1 0 - 0 - 2 0 0 ")
	f.Add(seedID)
	f.Fuzz(func(t *testing.T, value string) {
		if ticket, ok := decodeTicket(value, 1800000000000); ok {
			require.True(t, strings.HasSuffix(value, ticket.Host+ticket.Label+ticket.Content))
			require.GreaterOrEqual(t, min(ticket.Number, int64(ticket.Age)), int64(0))
		}
	})
}

func FuzzUsersTextComesBackWhole(f *testing.F) {
	f.Add("web 1", "1 2 3", "x y\x00\xff")
	f.Add("", "-", " ")
	f.Fuzz(func(t *testing.T, host, label, content string) {
		info := store.Info{Host: host, PID: 7, Label: label, Content: content}
		request := encodeRequest(&store.Request{Mode: store.Permits, Weight: 2, Size: 4, Info: info}, 0)
		ticket, ok := decodeTicket(seedTicket+string(request), 0)
		require.True(t, ok)
		require.Equal(t, info, ticket.Info)
	})
}

func FuzzAnyNoticeIsReadOrRefused(f *testing.F) {
	for _, kind := range "GgwWredx" {
		f.Add(string(kind) + seedID + seedGrant + "1 and more")
		f.Add(string(kind) + seedID + seedGrant)
	}
	f.Add("")
	f.Fuzz(func(t *testing.T, payload string) {
		if n, ok := decodeNotice(payload); ok {
			require.Equal(t, payload[1:1+store.TicketLen], n.Ticket)
			require.GreaterOrEqual(t, min(n.Number, n.At), int64(0))
			require.False(t, n.Kind == store.Granted && payload[0] != 'G' && store.FlagsOf(n.Ticket)&store.Beats != 0,
				"a sleeping waiter took a short grant for a whole one")
		}
	})
}
