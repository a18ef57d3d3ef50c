package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"time"
)

//go:embed alerts.yml
var alerts []byte

const configFormat = `
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [alerts.yml]
scrape_configs:
  - job_name: shop
    static_configs: [{targets: [%q]}]
`

// Prometheus says in its log which port it got, and when it answers queries.
var (
	listening = regexp.MustCompile(`msg="Listening on".* address=(\S+)`)
	answering = regexp.MustCompile(`Server is ready to receive web requests`)
)

// startPrometheus starts a server that scrapes target. stop ends it and removes its files.
func startPrometheus(ctx context.Context, listen, target string) (url string, stop func(), err error) {
	program, err := exec.LookPath("prometheus")
	if err != nil {
		return "", nil, fmt.Errorf("this example needs Prometheus; on Debian, apt install prometheus: %w", err)
	}
	dir, err := os.MkdirTemp("", "baton-dashboard-")
	if err != nil {
		return "", nil, err
	}
	cmd := exec.Command(program, "--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address="+listen)
	exited, err := startIn(dir, cmd, target)
	if err != nil {
		return "", nil, errors.Join(err, os.RemoveAll(dir))
	}
	stop = func() {
		_ = cmd.Process.Kill() // fails only if it has exited
		<-exited
		_ = os.RemoveAll(dir)
	}
	url, err = awaitURL(ctx, filepath.Join(dir, "log"), exited)
	if err != nil {
		stop()
		return "", nil, err
	}
	return url, stop, nil
}

// startIn writes the server's files to dir, and starts cmd there.
func startIn(dir string, cmd *exec.Cmd, target string) (<-chan struct{}, error) {
	err := errors.Join(
		os.WriteFile(filepath.Join(dir, "alerts.yml"), alerts, 0o600),
		os.WriteFile(filepath.Join(dir, "prometheus.yml"), fmt.Appendf(nil, configFormat, target), 0o600))
	if err != nil {
		return nil, err
	}
	log, err := os.Create(filepath.Join(dir, "log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Dir = dir
	cmd.Stderr = log
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait() // the log says more
		close(exited)
	}()
	return exited, nil
}

func awaitURL(ctx context.Context, logPath string, exited <-chan struct{}) (string, error) {
	for running := true; ; {
		log, err := os.ReadFile(logPath)
		if err != nil {
			return "", err
		}
		if !running {
			return "", fmt.Errorf("prometheus did not start:\n%s", log)
		}
		if address := listening.FindSubmatch(log); address != nil && answering.Match(log) {
			return "http://" + string(address[1]), nil
		}
		select {
		case <-time.After(50 * time.Millisecond):
		case <-exited:
			running = false
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
}
