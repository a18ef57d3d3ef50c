package config

import (
	"context"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/locktest"
	"github.com/batonlock/baton/store"
)

// spy records what a client asks of its store.
type spy struct{ store.Config }

func (s *spy) Open(cfg store.Config) (store.Session, error) {
	s.Config = cfg
	return nil, errAccepted
}

func storeConfig(t *testing.T, text string) store.Config {
	t.Helper()
	opts, err := Parse([]byte(text))
	require.NoError(t, err, text)
	var s spy
	_, err = client.NewWithStore(&s, opts...)
	require.ErrorIs(t, err, errAccepted)
	return s.Config
}

func newClient(t *testing.T, text string) *client.Client {
	t.Helper()
	opts, err := Parse([]byte(text))
	require.NoError(t, err)
	return locktest.NewMemory(t).Client(opts...)
}

func lock(t *testing.T, c *client.Client) *client.Lease {
	t.Helper()
	lease, err := c.Lock(t.Context(), "x")
	require.NoError(t, err)
	return lease
}

func TestStoreKeys(t *testing.T) {
	cfg := storeConfig(t, "prefix: 007\npolling: yes\nreplica_timeout: 2s\nreplicas: 010")
	assert.Equal(t, []any{"007", true, 10, 2 * time.Second}, []any{cfg.Prefix, cfg.Polling, cfg.Replicas, cfg.ReplicaTimeout})
	assert.Equal(t, defaultReplicaTimeout, storeConfig(t, "replicas: 1").ReplicaTimeout)
	for _, text := range []string{"", "# nothing\n", "---\n", "{}", "polling: false\nreplicas: 0\nlog_level: off\nfair_window: 0"} {
		cfg := storeConfig(t, text)
		assert.Equal(t, []any{"baton", false, 0}, []any{cfg.Prefix, cfg.Polling, cfg.Replicas}, text)
	}
}

func TestLeaseKeys(t *testing.T) { synctest.Test(t, testLeaseKeys) }

func testLeaseKeys(t *testing.T) {
	c := newClient(t, "ttl: &long 1h\nmin_hold: *long\nmax_wait: 200ms")
	lease := lock(t, c)
	assert.InDelta(t, 60, time.Until(lease.Expiry()).Minutes(), 2)
	require.NoError(t, lease.Unlock(t.Context()))
	_, err := c.Lock(t.Context(), "x")
	assert.ErrorIs(t, err, client.ErrWaitTimeout)

	for _, text := range []string{"max_hold: 100ms", "ttl: 500ms\nmax_renewals: 0"} {
		ctx := lock(t, newClient(t, text)).Context()
		time.Sleep(time.Second)
		assert.ErrorIs(t, context.Cause(ctx), client.ErrRenewLimit)
	}
}

func TestLogKeys(t *testing.T) { synctest.Test(t, testLogKeys) }

func testLogKeys(t *testing.T) {
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	defer log.Close()
	defer func(saved *os.File) { os.Stderr = saved }(os.Stderr)
	os.Stderr = log
	c := newClient(t, "log_level: DEBUG\nlog_format: json")
	lock(t, c)
	require.NoError(t, c.Close())
	written, err := os.ReadFile(log.Name())
	require.NoError(t, err)
	first, _, _ := strings.Cut(string(written), "\n")
	assert.True(t, json.Valid([]byte(first)), first)
	assert.Contains(t, string(written), `"level":"DEBUG"`)
}

func TestFilesAsEditorsSaveThem(t *testing.T) {
	const clean = "prefix: café\npolling: true\n"
	utf16 := "\xff\xfe"
	for _, r := range clean {
		utf16 += string([]byte{byte(r), 0})
	}
	for _, text := range []string{
		clean, utf16, "\uFEFF" + clean, strings.ReplaceAll(clean, "\n", "\r\n"), "---\n" + clean + "---\n",
		"\uFEFF# locks\r\nprefix: \"café\"  # ours\r\n\r\npolling: true",
		`{"prefix": "café", "polling": true}`,
	} {
		cfg := storeConfig(t, text)
		assert.Equal(t, "café", cfg.Prefix, text)
		assert.True(t, cfg.Polling, text)
	}
}

func TestErrorsNameTheKeyAndLine(t *testing.T) {
	for text, want := range map[string]string{
		"ttl: 1s\n\nttll: 1s":              `line 3: unknown key "ttll"; the keys are fair_window, `,
		"\uFEFF# x\r\nttl: 30\r\n":         "line 2: ttl: 30 has no unit; write 30s or 30ms",
		"max_wait: '1.5'":                  "line 1: max_wait: 1.5 has no unit",
		"max_hold: 1d":                     `line 1: max_hold: "1d" is not a duration`,
		"ttl: 1ms":                         "the TTL is 1ms, under 10ms",
		"fair_window: -1s":                 "the fair window is -1s",
		"max_waiters: 0":                   "the limit on waiters is 0",
		"linger: -1s":                      "the time to linger is -1s",
		"warn_after: 5":                    "5 has no unit",
		"reentry_depth: 0":                 "the re-entry depth is 0",
		"max_hold: 1s\nmin_hold: 2s":       "line 2: min_hold: ",
		"ttl: 1s\nttl: 2s":                 "line 2: ttl: already set on line 1",
		"prefix:":                          "line 1: prefix: has no value",
		"prefix: ''":                       "the prefix is empty",
		"prefix: [a]":                      "line 1: prefix: want one value",
		"max_renewals: 1.5":                "line 1: max_renewals: \"1.5\" is not a whole number",
		"polling: maybe":                   "line 1: polling: ",
		"log_level: loud":                  "line 1: log_level: ",
		"log_level: warn\nlog_format: xml": "line 2: log_format: ",
		"log_format: json":                 "line 1: log_format: has no effect without log_level",
		"replicas: -1":                     "line 1: replicas: ",
		"ttl:10s":                          "line 1: want lines such as",
		"ttl: 1s\n---\nttl: 2s":            "line 3: a second document",
		"ttl: 1s\n\tprefix: a":             "2",
		strings.Repeat("#", maxFile+1):     "over 1 MiB",
	} {
		opts, err := Parse([]byte(text))
		assert.ErrorContains(t, err, want)
		assert.Nil(t, opts)
	}
}

func TestLoadNamesTheFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "locks.yaml")
	_, err := Load(path)
	assert.ErrorIs(t, err, fs.ErrNotExist)
	require.NoError(t, os.WriteFile(path, []byte("ttl: 1ms"), 0o600))
	_, err = Load(path)
	assert.ErrorContains(t, err, path+": line 1: ttl: ")
	assert.ErrorIs(t, err, client.ErrInvalid)
}
