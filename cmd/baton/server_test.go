//go:build unix

package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/internal/test/faultproxy"
	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/internal/test/testenv"
	"github.com/batonlock/baton/store/mysqlstore"
)

// exercise runs every command against the server that flags name.
func (s *site) exercise(flags ...string) {
	s.Helper()
	var names []string
	var leases []*client.Lease
	for i := range 10 { // enough for every shard
		names = append(names, fmt.Sprint("n", i))
		leases = append(leases, s.hold(names[i]))
	}
	baton := func(command string, args ...string) *proc {
		return s.baton(slices.Concat([]string{command}, flags, args)...)
	}
	assert.Equal(s, names, s.names(flags...))
	assert.Contains(s, baton("inspect", "n0").exits(0), fmt.Sprint(leases[0].Fence()))
	baton("run", "n0", "-n", "--", "true").fails(exitBusy, "held by")
	waiter := baton("run", "n0", "--", "echo", "ran").start()
	s.awaitWaiters("n0", 1)
	baton("unlock", "n0", "--force").exits(0)
	assert.Equal(s, "ran\n", waiter.exits(0))
	assert.Empty(s, waiter.err.String())
	for _, lease := range leases[1:] {
		require.NoError(s, lease.Unlock(s.Context()))
	}
}

// unusedAddr returns the address of a dead server, whose port nobody else gets until the test ends.
func unusedAddr(t *testing.T) string {
	r := testenv.NewRedis(t)
	r.Kill()
	return r.Addr()
}

func TestCluster(t *testing.T) {
	t.Parallel()
	cluster := testenv.NewCluster(t)
	s := bare(t).with(client.New(cluster.Client()))
	node := cluster.Nodes()[0].Addr()
	s.exercise("--redis", "redis://"+node)
	s.exercise("--redis", "redis://"+unusedAddr(t)+"?addr="+node)
	s.baton("ls", "--redis", "redis://"+node+"/1?addr="+node).fails(exitUsage, "database 0")
}

func TestOneAddressThatEnforcesSlots(t *testing.T) {
	t.Parallel()
	server := testenv.NewOneNodeCluster(t)
	require.NoError(t, server.Client().ACLSetUser(t.Context(), "default", "-cluster").Err())
	bare(t).with(client.New(server.Client())).exercise("--redis", "redis://"+server.Addr())
}

func TestSentinel(t *testing.T) {
	t.Parallel()
	set := testenv.NewSentinel(t)
	s := bare(t).with(client.New(set.Client()))
	url := "redis://" + set.Sentinels()[0].Addr()
	s.exercise("--redis", url+"?master_name="+testenv.MasterName+"&addr="+set.Sentinels()[1].Addr())
	s.baton("ls", "--redis", url).fails(exitUsage, "master_name")
	s.baton("ls", "--redis", url+"?master_name=other").fails(exitUnavailable, `"other"`)
	s.baton("ls", "--redis", url+"?master_name=baton&route_randomly=1").fails(exitUsage, "primary")
}

func TestTLS(t *testing.T) {
	t.Parallel()
	s := bare(t)
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, IsCA: true, BasicConstraintsValid: true}
	template.Subject.CommonName = "test"
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)
	s.write("cert", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})), 0o600)
	s.write("key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})), 0o600)

	addr := unusedAddr(t)
	_, port, _ := net.SplitHostPort(addr)
	r := testenv.NewRedis(t, "--tls-port", port, "--tls-cert-file", s.dir+"/cert", "--tls-key-file", s.dir+"/key", "--tls-ca-cert-file", s.dir+"/cert")
	s.with(client.New(r.Client())).exercise("--redis", "rediss://"+addr, "--tls-ca", "cert", "--tls-cert", "cert", "--tls-key", "key")
	s.baton("ls", "--redis", "rediss://"+addr).fails(exitUnavailable, "certificate")
}

func TestMySQL(t *testing.T) {
	t.Parallel()
	db := harness.MySQL(t).NewDatabase(t)
	s := bare(t, "BATON_MYSQL_DSN="+db.DSN())
	s.baton("ls").fails(exitUnavailable, "baton migrate")
	s.script("true").fails(exitUnavailable, "baton migrate")
	s.baton("migrate").exits(0)
	s.baton("migrate").exits(0)
	s.with(client.NewWithStore(mysqlstore.New(db.Open()))).exercise()

	wrong := db.Config()
	wrong.Passwd = "hunter2"
	assert.NotContains(t, s.baton("ls", "--mysql", wrong.FormatDSN()).fails(exitUnavailable, "Access denied"), "hunter2")
	proxy := testenv.NewProxy(t)
	dsn, err := db.DSNVia(proxy)
	require.NoError(t, err)
	for range 20 {
		proxy.HoldRequest(faultproxy.Contains("baton_locks"))
	}
	s.baton("ls", "--mysql", dsn, "--server-timeout", "1s").fails(exitUnavailable, "MySQL at")
}

func TestPasswordsNeverPrint(t *testing.T) {
	t.Parallel()
	r := testenv.NewRedis(t, "--requirepass", "hunter2/@#")
	addr := r.Addr()
	s := bare(t, "BATON_REDIS_URL=redis://:hunter2%2F%40%23@"+addr).with(client.New(r.Client()))
	s.exercise()
	s.baton("ls", "--redis", "redis://"+addr).fails(exitUnavailable, "NOAUTH")
	for args, status := range map[string]int{
		"--help": 0, "run --help": 0, "top": 0,
		"ls --redis redis://:hunter2@ADDR":                          exitUnavailable,
		"ls --redis redis://:hunter2/@#@ADDR":                       exitUsage,
		"ls --redis redis://:hunter2%zz@ADDR":                       exitUsage,
		"ls --redis redis://ADDR/hunter2@ADDR":                      exitUsage,
		"ls --redis redis://ADDR?hunter2@ADDR":                      exitUsage,
		"ls --redis redis://ADDR#hunter2@ADDR":                      exitUsage,
		"ls --redis redis://:hunter2@ADDR/x":                        exitUsage,
		"ls --redis redis://:hunter2@ADDR?typo=1":                   exitUsage,
		"ls --redis redis://ADDR?master_name=m&password=my&hunter2": exitUsage,
		"ls --redis hunter2:hunter2@ADDR":                           exitUsage,
		"ls -redis=redis://:hunter2@ADDR":                           exitUsage,
		"ls -redis=redis://ADDR?password=hunter2":                   exitUsage,
		"redis://:hunter2@ADDR":                                     exitUsage,
		"ls --mysql me:hunter2/db":                                  exitUsage,
		"ls --mysql me:hunter2(ADDR)/db":                            exitUsage,
		"ls --mysql me:my/hunter2%@tcp(ADDR)":                       exitUsage,
		"ls --mysql mysql://me:hunter2@ADDR/db":                     exitUsage,
		"ls --mysql me:hunter2@tcp(ADDR)/db?strict=true":            exitUsage,
		"ls --mysql me:hunter2@tcp(ADDR)/db --server-timeout 300ms": exitUnavailable,
	} {
		p := s.baton(strings.Fields(strings.ReplaceAll(args, "ADDR", addr))...)
		assert.NotContains(t, p.exits(status)+p.err.String(), "hunter2", args)
		assert.Equal(t, min(status, 1), strings.Count(p.err.String(), "\n"), p.err.String())
	}
}

func TestAddressWithoutHostIsRefused(t *testing.T) {
	for _, url := range []string{"redis://", "redis://:6379", "redis:///0", "redis://:password@"} {
		_, err := (&server{redis: url}).redisURL()
		assert.Error(t, err, url)
	}
	for _, dsn := range []string{"/db", "me@/db", "me@tcp/db", "me@tcp()/db", "me:a)/b@/db"} {
		_, err := parseDSN(dsn)
		assert.Error(t, err, dsn)
	}
}

func TestDeadOrStalledServerGivesOneLine(t *testing.T) {
	t.Parallel()
	stalled := testenv.NewRedis(t)
	require.NoError(t, stalled.Pause())
	for text, test := range map[string]struct {
		addr    string
		timeout time.Duration
	}{
		"connection refused": {unusedAddr(t), patience},
		"does not answer":    {stalled.Addr(), 600 * time.Millisecond},
	} {
		for _, server := range []string{
			"--redis=redis://ADDR", "--redis=rediss://ADDR", "--redis=redis://ADDR?addr=ADDR", "--redis=redis://ADDR?master_name=m", "--mysql=me@tcp(ADDR)/db",
		} {
			t.Run(text+" "+server, func(t *testing.T) {
				t.Parallel()
				p := bare(t).script("echo ran", strings.ReplaceAll(server, "ADDR", test.addr), "--server-timeout", test.timeout.String())
				assert.Contains(t, p.fails(exitUnavailable, text), test.addr)
				assert.Empty(t, p.out.String())
			})
		}
	}
}

func TestServerThatStallsMidwayGivesOneLine(t *testing.T) {
	t.Parallel()
	for _, args := range []string{"ls", "inspect x", "run x -- true", "run x -n -- true"} {
		t.Run(args, func(t *testing.T) {
			t.Parallel()
			proxy := testenv.NewProxy(t)
			addr, err := proxy.Listen(harness.Redis(t).Addr())
			require.NoError(t, err)
			for range 20 {
				proxy.HoldRequest(faultproxy.Contains("baton:v1:{"))
			}
			bare(t, "BATON_REDIS_URL=redis://"+addr).baton(strings.Fields("--server-timeout 1s "+args)...).fails(exitUnavailable, "does not answer")
		})
	}
}

func TestUnconfirmedLockNamesTheServerAndTheLock(t *testing.T) {
	s := newSite(t)
	file := filepath.Join(t.TempDir(), "baton.yaml")
	require.NoError(t, os.WriteFile(file, []byte("replicas: 1\nreplica_timeout: 10ms\n"), 0o600))
	line := s.baton("run", "x", "--config", file, "--", "true").fails(exitUnavailable, "too few replicas")
	assert.Regexp(t, `^baton: Redis at \S+: lock "x"`, line)
}
