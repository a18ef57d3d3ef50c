package main

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/spf13/cobra"

	"github.com/batonlock/baton/store/mysqlstore"
)

var mysqlAdvice = strings.NewReplacer(
	"mysqlstore: ", "",
	"call Migrate or run schema.sql", `run "baton migrate"`,
	mysql.ErrInvalidConn.Error(), "the connection broke or timed out")

// addressed matches a DSN that has an address before its database.
var addressed = regexp.MustCompile(`[^(]\)/[^/]*$`)

// parseDSN never quotes the DSN or the driver's error: in a malformed DSN any
// part may be the password. It refuses the driver's default address.
func parseDSN(dsn string) (cfg *mysql.Config, err error) {
	malformed := usagef("bad MySQL DSN: want USER:PASSWORD@tcp(HOST:PORT)/DATABASE or USER@unix(PATH)/DATABASE, and only options that go-sql-driver/mysql knows")
	defer func() {
		if recover() != nil { // the driver's answer to an option that it has dropped
			cfg, err = nil, malformed
		}
	}()
	cfg, err = mysql.ParseDSN(dsn)
	if err != nil || !slices.Contains([]string{"tcp", "tcp4", "tcp6", "unix"}, cfg.Net) ||
		!addressed.MatchString(dsn) || cfg.DBName == "" {
		return nil, malformed
	}
	return cfg, nil
}

// openMySQL returns a store on a database that has answered.
func (s *server) openMySQL(ctx context.Context) (*mysqlstore.Store, error) {
	cfg, err := parseDSN(s.mysql)
	if err != nil {
		return nil, err
	}
	if err := s.secure(cfg.TLS); err != nil {
		return nil, err
	}
	s.where, cfg.Logger = "MySQL at "+cfg.Addr, &mysql.NopLogger{}
	for _, limit := range []*time.Duration{&cfg.Timeout, &cfg.ReadTimeout, &cfg.WriteTimeout} {
		*limit = cmp.Or(*limit, s.timeout)
	}
	connector, err := mysql.NewConnector(cfg)
	if err != nil {
		return nil, err
	}
	db := sql.OpenDB(connector)
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	err = db.PingContext(ctx)
	if deadline, _ := ctx.Deadline(); err != nil && !time.Now().Before(deadline) {
		err = context.DeadlineExceeded // the driver calls its own timeout an invalid connection
	}
	return mysqlstore.New(db), err
}

func newMigrate(s *server) *cobra.Command {
	return &cobra.Command{
		Use:               "migrate",
		Short:             "Make Baton's tables in a MySQL database",
		Long:              "Make Baton's tables in a MySQL database, if they are missing. Redis needs no set-up.",
		Example:           `  baton migrate --mysql 'admin@tcp(db:3306)/locks'`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := s.choose(); err != nil {
				return err
			}
			if s.mysql == "" {
				return usagef("migrate is for MySQL; Redis needs no set-up")
			}
			st, err := s.openMySQL(cmd.Context())
			if err == nil {
				err = st.Migrate(cmd.Context())
			}
			if err == nil {
				fmt.Println("The tables are ready.")
			}
			return s.failure(err)
		},
	}
}
