// Inventory is a flash sale as an HTTP service. Run as many as you like on one Redis:
// they never oversell, shed the load that they cannot serve in time, and finish
// their sales before they exit on SIGTERM.
//
//	go run ./examples/inventory &
//	curl -X POST localhost:8080/buy/42
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/examples/internal/demo"
)

// grace is how long sales may take to finish after SIGTERM.
const grace = 20 * time.Second

type settings struct {
	Redis, Listen     string
	Stock, MaxWaiters int
	Payment, Deadline time.Duration
}

func main() {
	var s settings
	flag.StringVar(&s.Redis, "redis", "", demo.RedisUsage)
	flag.StringVar(&s.Listen, "listen", "localhost:8080", "the `address` to serve on")
	flag.IntVar(&s.Stock, "stock", 1000, "how many there are of each item")
	flag.IntVar(&s.MaxWaiters, "max-waiters", 100, "how many requests for one item may wait in this process")
	flag.DurationVar(&s.Payment, "payment", 20*time.Millisecond, "how long a sale takes")
	flag.DurationVar(&s.Deadline, "deadline", 500*time.Millisecond, "how long a request may take")
	flag.Parse()
	if err := serve(s); err != nil {
		log.Fatal(err)
	}
}

func serve(s settings) error {
	stopping, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()

	options, stopServer, err := demo.Server(s.Redis)
	if err != nil {
		return err
	}
	defer stopServer()
	rdb := redis.NewClient(options)
	defer rdb.Close()
	locks, err := client.New(rdb, client.WithPrefix(prefix), client.WithMaxWaiters(s.MaxWaiters))
	if err != nil {
		return err
	}
	defer locks.Close()

	listener, err := net.Listen("tcp", s.Listen)
	if err != nil {
		return err
	}
	fmt.Println("listening on", listener.Addr())
	server := &http.Server{Handler: newShop(s, rdb, locks), ReadHeaderTimeout: 5 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-stopping.Done():
		stop() // a second signal kills the process
		return drain(server, locks)
	}
}

// drain turns the waiting requests away, and lets those that hold a lock finish.
func drain(server *http.Server, locks *client.Client) error {
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	answered := make(chan error)
	go func() { answered <- server.Shutdown(ctx) }() // accepts no more requests
	err := locks.Shutdown(ctx)                       // fails the waiters, and waits for the holders
	return errors.Join(err, <-answered)              // only now may Redis be closed
}
