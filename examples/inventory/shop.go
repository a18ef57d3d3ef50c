package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/client"
)

// prefix starts the keys of the locks and of the data.
const prefix = "baton-example-inventory"

var errSoldOut = errors.New("sold out")

type shop struct {
	settings
	rdb *redis.Client
	// buy is sell, under the item's lock.
	buy func(context.Context, int) (sale, error)
}

type sale struct {
	// began is false for a request that never got the lock.
	began bool
	left  int
}

func newShop(settings settings, rdb *redis.Client, locks *client.Client) http.Handler {
	s := &shop{settings: settings, rdb: rdb}
	s.buy = client.Guard(locks, lockOf, s.sell)
	mux := http.NewServeMux()
	mux.HandleFunc("POST /buy/{sku}", s.handleBuy)
	return mux
}

func lockOf(sku int) string  { return client.Name("sku", sku) }
func soldKey(sku int) string { return prefix + "-data:sold:" + strconv.Itoa(sku) }

func (s *shop) handleBuy(w http.ResponseWriter, r *http.Request) {
	sku, err := strconv.Atoi(r.PathValue("sku"))
	if err != nil {
		http.Error(w, "an item is a number", http.StatusBadRequest)
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), s.Deadline)
	defer cancel()
	sale, err := s.buy(ctx, sku)
	switch {
	case err == nil:
		fmt.Fprintln(w, sale.left, "left")
	case !sale.began: // no time left, too many waiters, a shutdown or an outage
		w.Header().Set("Retry-After", "1")
		http.Error(w, "nothing was sold; try again", http.StatusServiceUnavailable)
	case errors.Is(err, errSoldOut):
		http.Error(w, "sold out", http.StatusConflict)
	default:
		log.Print(err)
		http.Error(w, "the sale was cut short", http.StatusInternalServerError)
	}
}

// sell is not safe without the lock: two buyers could both pay for the last item.
func (s *shop) sell(ctx context.Context, sku int) (sale, error) {
	result := sale{began: true}
	sold, err := s.rdb.Get(ctx, soldKey(sku)).Int()
	if err != nil && !errors.Is(err, redis.Nil) {
		return result, err
	}
	if sold >= s.Stock {
		return result, errSoldOut
	}
	select {
	case <-time.After(s.Payment): // stands for a call to a payment service
	case <-ctx.Done():
		return result, context.Cause(ctx)
	}
	result.left = s.Stock - sold - 1
	return result, s.rdb.Set(ctx, soldKey(sku), sold+1, time.Hour).Err()
}
