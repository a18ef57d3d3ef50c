package redisstore

import (
	"context"
	"errors"
	"fmt"
	"net"
	"regexp"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/store"
)

var (
	errStale        = errors.New("the connection to Redis was closed")
	errReplaced     = fmt.Errorf("%w, and the connections to Redis were replaced", store.ErrUnanswered)
	errNoConnection = fmt.Errorf("%w: no connection to Redis is ready", store.ErrUnanswered)
	errReplica      = errors.New("READONLY: the server is a replica, and locks need the primary (is ReplicaOnly set?)")
	errSentinel     = errors.New("the server is a sentinel, and needs redis.NewFailoverClient")
	errCluster      = errors.New("the server is a node of a cluster, and needs a redis.ClusterClient")
)

func unanswered(after time.Duration) error {
	return fmt.Errorf("%w in %v", store.ErrUnanswered, after.Round(time.Millisecond))
}

// dialError keeps the end of a dial's own context from passing for the caller's.
func dialError(err error) error {
	if timedOut(err) {
		return fmt.Errorf("%w: %s", store.ErrUnanswered, err.Error())
	}
	return err
}

func timedOut(err error) bool {
	timeout, ok := errors.AsType[net.Error](err)
	return ok && timeout.Timeout()
}

// answered reports whether err is the server's reply.
func answered(err error) bool {
	_, ok := errors.AsType[redis.Error](err)
	return ok
}

// codes are the errors that tell of the server, and not of one operation. Redis 6
// puts a script's place before those of its commands.
var codes = regexp.MustCompile(`^(?:ERR |(?:ERR Error running script|@user_script)[^-]*-)?` +
	`(READONLY|LOADING|MASTERDOWN|CLUSTERDOWN|NOREPLICAS|TRYAGAIN|MOVED|ASK|CROSSSLOT|NOSCRIPT|NOAUTH|BUSY|` +
	`max number of clients|Keys in request don't hash)\b`)

// codeOf returns the one of codes that the server's error has, or "".
func codeOf(err error) string {
	reply, ok := errors.AsType[redis.Error](err)
	if !ok {
		return ""
	}
	match := codes.FindStringSubmatch(reply.Error())
	switch {
	case match == nil:
		return ""
	case strings.HasPrefix(match[1], "Keys"): // Redis Enterprise
		return "CROSSSLOT"
	default:
		return match[1]
	}
}

// final reports whether asking again cannot cure err.
func final(err error) bool {
	return errors.Is(err, redis.ErrClosed) || errors.Is(err, errCluster) || errors.Is(err, errSentinel) ||
		redis.IsPermissionError(err) || redis.HasErrorPrefix(err, "WRONGTYPE")
}

// passing reports whether err may be over within a second.
func passing(err error) bool {
	if answered(err) {
		return codeOf(err) != "" && !redis.IsAuthError(err)
	}
	return !final(err) && !errors.Is(err, errCutOff)
}

// errAgain marks an attempt that has learnt what to do differently.
var errAgain = errors.New("the request was redirected")

const (
	// maxRedirects is how many attempts may follow one another with no pause.
	maxRedirects = 8
	// After the first failure, attempts go on for retryFor. Those that get no answer
	// go on for three times the server's patience in all, but at most unansweredFor.
	retryFor      = time.Second
	unansweredFor = 5 * time.Second
)

// persist repeats attempt while its error may pass, for a few seconds at most.
// It returns the last error.
func (s *session) persist(ctx context.Context, attempt func() error) error {
	began := time.Now()
	err := attempt()
	if err == nil {
		return nil
	}
	failed := time.Now()
	pauses := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(20*time.Millisecond), backoff.WithMultiplier(2), backoff.WithMaxInterval(200*time.Millisecond))
	for redirects := 0; err != nil && ctx.Err() == nil && passing(err); err = attempt() {
		if redirects < maxRedirects && (errors.Is(err, errAgain) || errors.Is(err, errStale)) {
			redirects++
			continue
		}
		end := failed.Add(retryFor)
		if errors.Is(err, errReplaced) {
			end = failed.Add(min(2*s.patience(), unansweredFor))
		} else if errors.Is(err, store.ErrUnanswered) {
			end = began.Add(min(3*s.patience(), unansweredFor))
		}
		if time.Now().After(end) {
			break
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pauses.NextBackOff()):
		}
	}
	return err
}
