//go:build unix

package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/batonlock/baton/internal/test/harness"
	"github.com/batonlock/baton/internal/test/testenv"
)

func TestMain(m *testing.M) { os.Exit(harness.Run(m, harness.Size(24, 12))) }

// programs is a folder with the worker of each version.
type programs string

func (p programs) Close() error { return os.RemoveAll(string(p)) }

var (
	root  = filepath.Join("..", "..", "..")
	built = harness.Share(build)
)

// release returns the commit that the current code must get along with.
func release() string {
	text, err := os.ReadFile(filepath.Join(root, ".ci", "release"))
	if err != nil {
		panic(err)
	}
	return strings.TrimSpace(string(text))
}

func git(args ...string) *exec.Cmd {
	return exec.Command("git", append([]string{"-C", root}, args...)...)
}

func build() (programs, error) {
	dir, err := os.MkdirTemp("", "baton-rolling-")
	if err != nil {
		return "", err
	}
	current := make(chan error)
	go func() { current <- harness.Build(".", ".", filepath.Join(dir, "new")) }()
	err = errors.Join(buildRelease(dir), <-current)
	if err != nil {
		_ = os.RemoveAll(dir)
	}
	return programs(dir), err
}

func buildRelease(dir string) error {
	tree, err := releaseTree()
	if err != nil {
		return err
	}
	worker, err := os.MkdirTemp(tree, "worker")
	if err != nil {
		return err
	}
	defer os.RemoveAll(worker)
	if err := os.CopyFS(worker, os.DirFS(".")); err != nil {
		return err
	}
	return harness.Build(worker, ".", filepath.Join(dir, "old"))
}

// releaseTree returns a folder with the release's files. It is the same one each
// time, because Go's build cache knows a package by its folder.
func releaseTree() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	tree := filepath.Join(cache, "baton", "release-"+release())
	if exists(tree) {
		return tree, nil
	}
	if err := os.MkdirAll(filepath.Dir(tree), 0o755); err != nil {
		return "", err
	}
	scratch, err := os.MkdirTemp(filepath.Dir(tree), "scratch")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(scratch)
	archive := filepath.Join(scratch, "release.tar")
	for _, cmd := range []*exec.Cmd{
		git("archive", "--prefix=tree/", "-o", archive, release()),
		exec.Command("tar", "-xf", archive, "-C", scratch),
	} {
		if text, err := cmd.CombinedOutput(); err != nil {
			return "", fmt.Errorf("%v: %w\n%s", cmd, err, text)
		}
	}
	// Another run may have got there first.
	if err := os.Rename(filepath.Join(scratch, "tree"), tree); !exists(tree) {
		return "", err
	}
	return tree, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

var (
	cluster = harness.Share(func() (*testenv.Cluster, error) {
		// A busy machine must not cause a failover.
		return testenv.StartCluster("--cluster-node-timeout", "60000")
	})
	servers = map[string]func(*testing.T) site{
		"redis":   func(t *testing.T) site { return site{Addrs: []string{harness.Redis(t).Addr()}} },
		"cluster": func(t *testing.T) site { return site{Addrs: cluster(t).Options().Addrs} },
		"mysql":   func(t *testing.T) site { return site{DSN: harness.MySQL(t).NewDatabase(t).DSN()} },
	}
)

// onEachServer runs test with a prefix of its own on each kind of server.
func onEachServer(t *testing.T, test func(*testing.T, site)) {
	if git("cat-file", "-e", release()+"^{commit}").Run() != nil {
		t.Skipf("this needs the commit %.7s from git history; in a shallow clone, run git fetch --unshallow", release())
	}
	t.Parallel()
	for _, name := range harness.Size([]string{"redis", "mysql"}, []string{"redis", "cluster", "mysql"}) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := servers[name](t)
			s.Prefix = rand.Text()
			test(t, s)
		})
	}
}

// bothWays runs test on each kind of server, with each version as the first.
func bothWays(t *testing.T, test func(t *testing.T, s site, first, second string)) {
	for _, versions := range [][2]string{{"old", "new"}, {"new", "old"}} {
		t.Run(versions[0]+" first", func(t *testing.T) {
			onEachServer(t, func(t *testing.T, s site) { test(t, s, versions[0], versions[1]) })
		})
	}
}

// start runs a worker of a version, "old" or "new", and waits until it is ready.
func (s site) start(t *testing.T, version string) *process {
	t.Helper()
	cmd := exec.Command(filepath.Join(string(built(t)), version))
	p := &process{Child: harness.Spawn(t, cmd), t: t, version: version, replies: map[int]reply{}}
	require.NoError(t, p.Send(s))
	// First connections are slow on a busy machine, and a cluster needs one to each primary.
	for i := range 12 {
		var r reply
		harness.Eventually(t, "the worker reaches the server", func() bool {
			r = p.send(request{Do: "inspect", Name: fmt.Sprint("ready", i)}).reply()
			return r.Err == ""
		}, func() any { return r.Err })
	}
	return p
}
