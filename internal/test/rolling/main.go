//go:build unix

// Rolling is a lock client that obeys requests on its input. Its tests compile it
// twice, against this tree and against the last release, and run the two side by
// side as in a rolling deploy. So it may use only what that release exports.
package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/store"
	"github.com/batonlock/baton/store/mysqlstore"
	"github.com/batonlock/baton/store/redisstore"
)

// site is the first line of input: where the locks are.
type site struct {
	Addrs  []string
	DSN    string
	Prefix string
}

// request is each later line. Requests run at once, and each gets one reply.
type request struct {
	ID int
	Do string
	// Lease is the ID of the request that took the lease.
	Lease int
	Call  call
	// Name and Fence are for inspection and forced releases.
	Name  string
	Fence int64
	// Calls are for "work", which repeats each on a goroutine of its own For so long.
	Calls []call
	For   time.Duration
}

type reply struct {
	ID    int
	Err   string
	Fence int64
	Info  client.LockInfo
	Holds []hold
}

type worker struct {
	client *client.Client
	leases sync.Map // by the ID of their request
}

func main() {
	input := json.NewDecoder(os.Stdin)
	var s site
	if err := input.Decode(&s); err != nil {
		log.Fatal(err)
	}
	st, err := s.open()
	if err != nil {
		log.Fatal(err)
	}
	// The TTL outlasts a test, so that none passes because a lock ran out.
	c, err := client.NewWithStore(st, client.WithPrefix(s.Prefix), client.WithTTL(5*time.Minute))
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	w := &worker{client: c}
	output := log.New(os.Stdout, "", 0)
	for {
		var q request
		if input.Decode(&q) != nil {
			return
		}
		go func() {
			r, err := w.serve(context.Background(), q)
			r.ID = q.ID
			if err != nil {
				r.Err = err.Error()
			}
			text, _ := json.Marshal(r) // it has only plain data
			output.Print(string(text))
		}()
	}
}

func (s site) open() (store.Store, error) {
	if s.DSN == "" {
		return redisstore.New(redis.NewUniversalClient(&redis.UniversalOptions{Addrs: s.Addrs})), nil
	}
	db, err := sql.Open("mysql", s.DSN)
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(8)
	db.SetMaxIdleConns(8)
	st := mysqlstore.New(db)
	return st, st.Migrate(context.Background())
}

func (w *worker) serve(ctx context.Context, q request) (r reply, err error) {
	switch q.Do {
	case "acquire":
		lease, err := q.Call.acquire(ctx, w.client)
		if err != nil {
			return r, err
		}
		w.leases.Store(q.ID, lease)
		r.Fence = lease.FenceOf(q.Call.Names[0])
	case "transact":
		r.Fence, err = q.Call.transact(ctx, w.client)
	case "inspect":
		r.Info, err = w.client.Inspect(ctx, q.Name)
	case "force":
		err = w.client.ForceRelease(ctx, q.Name, "by the test")
	case "force if":
		err = w.client.ForceReleaseIf(ctx, q.Name, q.Fence, "by the test")
	case "work":
		r.Holds, err = work(ctx, w.client, q.Calls, q.For)
	default:
		stored, _ := w.leases.Load(q.Lease)
		lease := stored.(*client.Lease)
		err = use(ctx, lease, q.Do)
		r.Fence = lease.Fence()
	}
	return r, err
}

func use(ctx context.Context, lease *client.Lease, do string) error {
	switch do {
	case "unlock":
		return lease.Unlock(ctx)
	case "renew":
		return lease.Renew(ctx)
	case "detach":
		return lease.Detach()
	case "downgrade":
		return lease.Downgrade(ctx)
	case "upgrade":
		return lease.Upgrade(ctx)
	case "await the end":
		<-lease.Context().Done()
		return context.Cause(lease.Context())
	default:
		return fmt.Errorf("there is no request %q", do)
	}
}
