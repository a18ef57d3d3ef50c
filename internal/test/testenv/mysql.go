package testenv

import (
	"bytes"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/go-sql-driver/mysql"

	"github.com/batonlock/baton/internal/test/faultproxy"
)

// MySQL is a MariaDB or MySQL server whose root user has no password. It takes
// seconds to start, so let subtests share one, each with a database of its own.
type MySQL struct {
	*process
	owner
	args      []string
	mariaDB   bool
	databases atomic.Int64
}

// NewMySQL is StartMySQL for a test.
func NewMySQL(t testing.TB, args ...string) *MySQL {
	t.Helper()
	return forTest(t, func() (*MySQL, error) { return StartMySQL(args...) })
}

// StartMySQL starts a server and adds the arguments to its command line. For
// speed it does not sync commits to the disk; they still survive Kill.
func StartMySQL(args ...string) (*MySQL, error) {
	program, err := findProgram("BATON_TEST_MYSQL_SERVER", "mariadbd", "mysqld", "/usr/sbin/mariadbd", "/usr/sbin/mysqld")
	if err != nil {
		return nil, err
	}
	p, err := newProcess(program, "ready for connections")
	if err != nil {
		return nil, err
	}
	m := &MySQL{process: p}
	if err = m.initialize(); err == nil {
		m.args = append(m.args, args...)
		err = m.startOnFreePort(m.start)
	}
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

// initialize settles the arguments and makes the data directory.
func (m *MySQL) initialize() error {
	version, err := run(m.program, "--no-defaults", "--version")
	if err != nil {
		return err
	}
	m.mariaDB = bytes.Contains(version, []byte("MariaDB"))
	m.args = []string{
		"--no-defaults", // must come first
		"--datadir=" + filepath.Join(m.dir, "data"),
		"--tmpdir=" + m.dir, // a starting server deletes the temporary tables it finds
		"--innodb-flush-log-at-trx-commit=2",
		"--innodb-buffer-pool-size=32M",
		"--innodb-use-native-aio=0", // the system's supply runs out with many servers
	}
	if m.mariaDB {
		m.args = append(m.args, "--innodb-log-file-size=8M")
	} else {
		m.args = append(m.args, "--skip-log-bin", "--mysqlx=OFF", "--performance-schema=OFF")
	}
	if os.Geteuid() == 0 {
		m.args = append(m.args, "--user=root")
	}
	if m.mariaDB {
		// The installer is in bin, and the server in bin or sbin.
		installer := filepath.Join(filepath.Dir(m.program), "..", "bin", "mariadb-install-db")
		_, err = run(installer, append(slices.Clone(m.args), "--auth-root-authentication-method=normal", "--skip-test-db")...)
	} else {
		_, err = run(m.program, append(slices.Clone(m.args), "--initialize-insecure")...)
	}
	return err
}

func run(program string, args ...string) ([]byte, error) {
	var out bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Stdout, cmd.Stderr = &out, &out
	exited, err := spawn(cmd)
	if err != nil {
		return nil, err
	}
	if <-exited; !cmd.ProcessState.Success() {
		return nil, fmt.Errorf("%s: %s:\n%s", program, cmd.ProcessState, &out)
	}
	return out.Bytes(), nil
}

func (m *MySQL) start() error {
	// The socket's path is relative to the data, since a full one may be too long.
	return m.launch(append(slices.Clone(m.args), "--socket=mysql.sock", "--bind-address="+host, "--port="+strconv.Itoa(m.port)))
}

// Close ends the server and its connection pools, and removes its files.
func (m *MySQL) Close() error {
	m.closeAll()
	return m.destroy()
}

// IsMariaDB tells MariaDB from MySQL.
func (m *MySQL) IsMariaDB() bool { return m.mariaDB }

// Restart kills the server if it runs, and starts it on the same port with its data.
func (m *MySQL) Restart() error {
	m.Kill()
	return m.start()
}

// A Database is a schema on a MySQL server.
type Database struct {
	owner
	name, addr string
}

// NewDatabase is CreateDatabase for a test. Its pools are closed with the test.
func (m *MySQL) NewDatabase(t testing.TB) *Database {
	t.Helper()
	return forTest(t, m.CreateDatabase)
}

// CreateDatabase makes an empty database with a new name.
func (m *MySQL) CreateDatabase() (*Database, error) {
	server := &Database{addr: m.Addr()}
	defer server.closeAll()
	name := fmt.Sprintf("test%d", m.databases.Add(1))
	if _, err := server.Open().Exec("CREATE DATABASE " + name); err != nil {
		return nil, err
	}
	return own(&m.owner, &Database{name: name, addr: m.Addr()}), nil
}

// Close closes the pools from Open and OpenVia. The data goes with the server.
func (d *Database) Close() error {
	d.closeAll()
	return nil
}

// Config returns new driver settings, all defaults but for the address, user and database.
func (d *Database) Config() *mysql.Config {
	c := mysql.NewConfig()
	c.User, c.Net, c.Addr, c.DBName = "root", "tcp", d.addr, d.name
	return c
}

// DSN returns the name to give sql.Open.
func (d *Database) DSN() string { return d.Config().FormatDSN() }

// DSNVia returns a DSN that leads through p.
func (d *Database) DSNVia(p *faultproxy.Proxy) (dsn string, err error) {
	c := d.Config()
	if c.Addr, err = p.Listen(d.addr); err != nil {
		return "", err
	}
	return c.FormatDSN(), nil
}

// Open returns a new connection pool.
func (d *Database) Open() *sql.DB { return d.open(d.Config()) }

// OpenVia returns a new pool that connects through p.
func (d *Database) OpenVia(p *faultproxy.Proxy) *sql.DB {
	c := d.Config()
	c.DialFunc = p.Dial
	return d.open(c)
}

func (d *Database) open(c *mysql.Config) *sql.DB {
	connector, err := mysql.NewConnector(c)
	if err != nil {
		panic(err) // only settings that Config never makes are refused
	}
	return own(&d.owner, sql.OpenDB(connector))
}
