package redisstore

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// driver is the user's go-redis client, of which Baton uses only the options.
// One of the two is set.
type driver struct {
	plain   *redis.Client
	cluster *redis.ClusterClient
}

// maxWrapping bounds the search inside a wrapper, which may point to itself.
const maxWrapping = 12

// driverOf finds the go-redis client that rdb is, or wraps.
func driverOf(rdb redis.UniversalClient) (driver, error) {
	v := reflect.ValueOf(rdb)
	if rdb == nil || v.Kind() == reflect.Pointer && v.IsNil() {
		return driver{}, errors.New("the Redis client is nil")
	}
	found, err := unwrap(v, maxWrapping)
	switch {
	case err != nil:
		return driver{}, err
	case len(found) != 1:
		return driver{}, fmt.Errorf("a %T wraps %d go-redis clients; pass the *redis.Client or *redis.ClusterClient itself", rdb, len(found))
	}
	return found[0], nil
}

// unwrap returns the distinct clients in v. It takes pointers and not
// interfaces out of v, which reflection allows for unexported fields too.
func unwrap(v reflect.Value, depth int) ([]driver, error) {
	if depth == 0 || !v.IsValid() || v.IsZero() {
		return nil, nil
	}
	switch v.Type() {
	case reflect.TypeFor[*redis.Client]():
		return []driver{{plain: (*redis.Client)(v.UnsafePointer())}}, nil
	case reflect.TypeFor[*redis.ClusterClient]():
		return []driver{{cluster: (*redis.ClusterClient)(v.UnsafePointer())}}, nil
	case reflect.TypeFor[redis.Ring]():
		return nil, errors.New("a Ring client moves keys between servers, which could give a lock two holders")
	case reflect.TypeFor[redis.MultiDBClient]():
		return nil, errors.New("a MultiDBClient fails over in each process separately, which could give a lock two holders")
	}
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		return unwrap(v.Elem(), depth-1)
	case reflect.Struct:
		// The methods of a struct are those of what it embeds, if that is a client.
		found, err := unwrapFields(v, depth, true)
		if err != nil || len(found) > 0 {
			return found, err
		}
		return unwrapFields(v, depth, false)
	default:
		return nil, nil
	}
}

func unwrapFields(v reflect.Value, depth int, embedded bool) (found []driver, err error) {
	commands := reflect.TypeFor[redis.Cmdable]()
	for field, value := range v.Fields() {
		if value.Kind() == reflect.Interface {
			value = value.Elem()
		}
		if value.Kind() == reflect.Struct && value.CanAddr() {
			value = value.Addr()
		}
		if field.Anonymous != embedded || !value.IsValid() || !value.Type().Implements(commands) {
			continue
		}
		inside, err := unwrap(value, depth-1)
		if err != nil {
			return nil, err
		}
		for _, d := range inside {
			if !slices.Contains(found, d) {
				found = append(found, d)
			}
		}
	}
	return found, nil
}

// unusable are options that go-redis refuses, and so starts nothing with.
var unusable = &redis.AutoPipelineOptions{MaxBatchSize: -1}

// closed reports whether the user has closed the client. This is the one call
// that tells without a command, which the user's hooks would see.
func (d driver) closed() bool {
	var err error
	if d.plain != nil {
		_, err = d.plain.AutoPipelineWithOptions(unusable)
	} else {
		_, err = d.cluster.AutoPipelineWithOptions(unusable)
	}
	return errors.Is(err, redis.ErrClosed)
}

// mayUseSentinel reports whether sentinels may be what names the primary.
func (d driver) mayUseSentinel() bool {
	if d.plain != nil {
		return d.plain.Options().Addr == "FailoverClient"
	}
	return d.cluster.Options().ClusterSlots != nil
}

// nodeOptions returns Baton's options for a cluster's node. They go through the
// user's NewClient, which may give each node credentials or an address of its own.
func (d driver) nodeOptions(addr string) *redis.Options {
	o := d.cluster.Options()
	node := o.NewClient(&redis.Options{
		Addr: addr, ClientName: o.ClientName, OnConnect: o.OnConnect,
		Dialer: o.Dialer, DialTimeout: o.DialTimeout, TLSConfig: o.TLSConfig,
		Username: o.Username, Password: o.Password, AuthEmptyPassword: o.AuthEmptyPassword,
		CredentialsProvider:          o.CredentialsProvider,
		CredentialsProviderContext:   o.CredentialsProviderContext,
		StreamingCredentialsProvider: o.StreamingCredentialsProvider,
		ConnMaxLifetime:              o.ConnMaxLifetime,
		ConnMaxLifetimeJitter:        o.ConnMaxLifetimeJitter,
		MaintNotificationsConfig:     noMaintenance(),
		OTelRecorder:                 unrecorded{},
	})
	defer node.Close()
	return ownOptions(node.Options())
}

// ownOptions keeps of o what it takes to reach the server and log in.
func ownOptions(o *redis.Options) *redis.Options {
	return &redis.Options{
		Network: o.Network, Addr: o.Addr, DB: o.DB, ClientName: o.ClientName, OnConnect: o.OnConnect,
		Dialer: o.Dialer, TLSConfig: o.TLSConfig,
		Username: o.Username, Password: o.Password, AuthEmptyPassword: o.AuthEmptyPassword,
		CredentialsProvider:          o.CredentialsProvider,
		CredentialsProviderContext:   o.CredentialsProviderContext,
		StreamingCredentialsProvider: o.StreamingCredentialsProvider,
		ConnMaxLifetime:              o.ConnMaxLifetime,
		ConnMaxLifetimeJitter:        o.ConnMaxLifetimeJitter,

		Protocol:                 2, // with 3, go-redis looks for pushes before and after each command
		DisableIdentity:          true,
		MaxRetries:               -1,
		DialerRetries:            1,
		PipelinePoolSize:         -1,
		ConnMaxIdleTime:          -1,
		ContextTimeoutEnabled:    true,
		MaintNotificationsConfig: noMaintenance(),
		OTelRecorder:             unrecorded{},
	}
}

func noMaintenance() *maintnotifications.Config {
	return &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
}

// unrecorded keeps Baton's connections from go-redis's global recorder, where
// each would be a pool with series of its own.
type unrecorded struct{}

func (unrecorded) RecordOperationDuration(context.Context, time.Duration, redis.Cmder, int, error, redis.ConnInfo, int) {
}

func (unrecorded) RecordPipelineOperationDuration(context.Context, time.Duration, string, int, int, error, redis.ConnInfo, int) {
}

func (unrecorded) RecordConnectionRelaxedTimeout(context.Context, int, redis.ConnInfo, string, string) {
}

func (unrecorded) RecordStreamLag(context.Context, time.Duration, redis.ConnInfo, string, string, string) {
}

func (unrecorded) RecordConnectionCreateTime(context.Context, time.Duration, redis.ConnInfo) {}
func (unrecorded) RecordConnectionHandoff(context.Context, redis.ConnInfo, string)           {}
func (unrecorded) RecordError(context.Context, string, redis.ConnInfo, string, bool, int)    {}
func (unrecorded) RecordMaintenanceNotification(context.Context, redis.ConnInfo, string)     {}
func (unrecorded) RecordConnectionWaitTime(context.Context, time.Duration, redis.ConnInfo)   {}
func (unrecorded) RecordConnectionClosed(context.Context, redis.ConnInfo, string, error)     {}
func (unrecorded) RecordPubSubMessage(context.Context, redis.ConnInfo, string, string, bool) {}
