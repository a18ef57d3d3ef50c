package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/config"
	"github.com/batonlock/baton/store"
)

// server is the flags that say where the locks are.
type server struct {
	flags                        *pflag.FlagSet
	redis, mysql, config, prefix string
	caFile, certFile, keyFile    string
	timeout                      time.Duration

	// where names the server in messages. It never has credentials.
	where string
	// prefixInUse is the prefix that the flags, the settings or the default gave the client.
	prefixInUse string
}

// underPrefix ends each answer that found nothing, since a wrong prefix looks
// just like a free lock.
func (s *server) underPrefix() string { return fmt.Sprintf("under the prefix %q", s.prefixInUse) }

func newServer(flags *pflag.FlagSet) *server {
	// The variables are read later: as the flags' defaults they would show in help.
	s := &server{flags: flags}
	flags.StringVar(&s.redis, "redis", "", "`URL` of Redis (or BATON_REDIS_URL)")
	flags.StringVar(&s.mysql, "mysql", "", "`DSN` of MySQL or MariaDB (or BATON_MYSQL_DSN)")
	flags.StringVar(&s.config, "config", "", "YAML `file` of lock settings; flags override it")
	flags.StringVar(&s.prefix, "prefix", "", "the locks' prefix (default \"baton\")")
	flags.StringVar(&s.caFile, "tls-ca", "", "PEM `file` of authorities to trust, in place of the system's")
	flags.StringVar(&s.certFile, "tls-cert", "", "PEM `file` of a client certificate")
	flags.StringVar(&s.keyFile, "tls-key", "", "PEM `file` of that certificate's key")
	flags.DurationVar(&s.timeout, "server-timeout", 3*time.Second, "give up on a server that is silent for this long")
	return s
}

// choose leaves exactly one of s.redis and s.mysql set.
func (s *server) choose() error {
	if !s.flags.Changed("redis") && !s.flags.Changed("mysql") {
		s.redis = os.Getenv("BATON_REDIS_URL")
		s.mysql = os.Getenv("BATON_MYSQL_DSN")
	}
	s.redis, s.mysql = strings.TrimSpace(s.redis), strings.TrimSpace(s.mysql)
	switch {
	case s.redis == "" && s.mysql == "":
		return usagef("no server: give --redis URL or --mysql DSN, or set BATON_REDIS_URL or BATON_MYSQL_DSN")
	case s.redis != "" && s.mysql != "":
		return usagef("both Redis and MySQL are named: choose one with either --redis or --mysql")
	case s.timeout <= 0:
		return usagef("--server-timeout must be positive")
	}
	return nil
}

// attempt is the limit on one dial, read or write. It leaves time for a second
// attempt, which on a cluster goes to another node.
func (s *server) attempt() time.Duration { return s.timeout / 2 }

// connect returns a client of a server that has answered. Its connections last
// until the program ends.
func (s *server) connect(ctx context.Context) (*client.Client, error) {
	err := s.choose()
	if err != nil {
		return nil, err
	}
	var opts []client.Option
	if s.flags.Changed("config") {
		if opts, err = config.Load(s.config); err != nil {
			return nil, exit(exitUsage, err)
		}
	}
	if s.flags.Changed("prefix") {
		opts = append(opts, client.WithPrefix(s.prefix))
	}
	var st store.Store
	if s.redis != "" {
		st, err = s.openRedis(ctx)
	} else {
		st, err = s.openMySQL(ctx)
	}
	if err != nil {
		return nil, err
	}
	return client.NewWithStore(commandStore{st, s}, opts...)
}

// use runs f with a client, and gives its error an exit status.
func (s *server) use(ctx context.Context, f func(*client.Client) error) error {
	c, err := s.connect(ctx)
	if err == nil {
		defer c.Close()
		err = f(c)
	}
	return s.failure(err)
}

// secure applies the TLS flags to cfg, which is nil if the address asks for no TLS.
func (s *server) secure(cfg *tls.Config) error {
	if cfg == nil && s.caFile+s.certFile+s.keyFile != "" {
		return usagef("the --tls flags need a rediss:// URL, or tls=true in the DSN")
	}
	if s.caFile != "" {
		pem, err := os.ReadFile(s.caFile)
		if err != nil {
			return usagef("--tls-ca: %w", err)
		}
		cfg.RootCAs = x509.NewCertPool()
		if !cfg.RootCAs.AppendCertsFromPEM(pem) {
			return usagef("--tls-ca: %s has no PEM certificate", s.caFile)
		}
	}
	if (s.certFile == "") != (s.keyFile == "") {
		return usagef("--tls-cert and --tls-key go together")
	}
	if s.certFile != "" {
		cert, err := tls.LoadX509KeyPair(s.certFile, s.keyFile)
		if err != nil {
			return usagef("--tls-cert and --tls-key: %w", err)
		}
		cfg.Certificates = []tls.Certificate{cert}
	}
	return nil
}

// explain says which server failed, in a shell user's terms.
func (s *server) explain(err error) error {
	silent := errors.Is(err, store.ErrUnanswered) && !errors.Is(err, client.ErrWaitTimeout)
	if e, ok := errors.AsType[net.Error](err); silent || ok && e.Timeout() {
		return fmt.Errorf("%s does not answer (timed out; see --server-timeout)", s.where)
	}
	if e, ok := errors.AsType[*net.OpError](err); ok && e.Op == "dial" {
		return fmt.Errorf("cannot reach %s: %w", s.where, e)
	}
	return fmt.Errorf("%s: %s", s.where, mysqlAdvice.Replace(strings.TrimPrefix(err.Error(), "baton: ")))
}
