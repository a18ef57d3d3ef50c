package notify_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cenkalti/backoff/v4"

	"github.com/batonlock/baton/locktest"
	"github.com/batonlock/baton/notify"
)

func Example() {
	server, err := locktest.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()

	news := make(chan string, 16)
	sub := notify.New(server.Client(), notify.Config{
		Inbox:     "inbox:worker-1",
		Backoff:   func() backoff.BackOff { return backoff.NewExponentialBackOff() },
		OnMessage: func(channel, payload string) { news <- channel + ": " + payload },
		// Messages sent before a confirmation may be lost: look at the state here.
		OnConfirm: func(channel string) { news <- channel + " is subscribed" },
		OnLink:    func(error) {},
		Active:    func() bool { return true },
	})
	defer sub.Close()

	sub.Add("jobs")
	fmt.Println(<-news)
	if err := server.Client().Publish(context.Background(), "jobs", "ready").Err(); err != nil {
		log.Fatal(err)
	}
	fmt.Println(<-news)
	// Output:
	// jobs is subscribed
	// jobs: ready
}
