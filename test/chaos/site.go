package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/internal/pause"
	"github.com/gulobus/gulo/internal/testkit/servers"
	"github.com/gulobus/gulo/test/chaos/ledger"
	"github.com/gulobus/gulo/test/chaos/shop"
)

// patience bounds every wait: for a key's final answer, for a fault to strike, for queues to drain.
const patience = 2 * time.Minute

// site is a NATS server and instances of the shop on one schema, with a client
// and a view of the database that no proxy stands in front of.
type site struct {
	schema  string
	store   *postgres.Store
	broker  *servers.Self
	client  *client
	closers []func() error
	// brokers is nil, unless a plan asks for them.
	brokers *brokers
}

// open leaves what it started to Close, even if it fails.
func (s *site) open(ctx context.Context, postgresURL, schema string) (err error) {
	s.schema = schema
	s.store, err = postgres.Open(postgres.Options{URL: postgresURL, Schema: schema})
	if err != nil {
		return err
	}
	s.own(func() error { return s.store.Close(context.Background()) })
	if err := shop.OpenBooks(ctx, s.store.Pool(), schema); err != nil {
		return err
	}
	s.broker, err = shop.StartBroker(ctx)
	if err != nil {
		return err
	}
	s.own(s.broker.Close)
	s.client, err = connect(ctx, "nats://"+s.broker.Addr())
	if err != nil {
		return err
	}
	s.own(s.client.Close)
	return nil
}

func (s *site) own(closer func() error) { s.closers = append(s.closers, closer) }

// Close ends what the site started, last first.
func (s *site) Close() (err error) {
	for _, closer := range slices.Backward(s.closers) {
		err = errors.Join(err, closer())
	}
	return err
}

func (s *site) addInstance(ctx context.Context, config shop.Config) (*servers.Self, error) {
	instance, err := shop.StartInstance(ctx, config)
	if err != nil {
		return nil, err
	}
	s.own(func() error { return errors.Join(findRace(instance), instance.Close()) })
	return instance, s.client.learn(instance.Addr())
}

func findRace(instance *servers.Self) error {
	if _, report, found := bytes.Cut(instance.Log(), []byte("WARNING: DATA RACE")); found {
		return fmt.Errorf("an instance had a data race:%.8000s", report)
	}
	return nil
}

// stop sends SIGTERM, and fails unless the exit status is one of those accepted.
func stop(ctx context.Context, instance *servers.Self, accepted ...int) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	status := instance.Stop(ctx)
	if !slices.Contains(accepted, status) {
		return fmt.Errorf("an instance stopped with status %d:\n%s", status, lastWords(instance))
	}
	return nil
}

func lastWords(instance *servers.Self) []byte {
	log := instance.Log()
	return log[max(0, len(log)-6000):]
}

// backlog adds up all queues.
func (s *site) backlog(ctx context.Context) (total durability.QueueStats, err error) {
	queues, err := s.store.QueueStats(ctx)
	for _, queue := range queues {
		total.Ready += queue.Ready
		total.Running += queue.Running
		total.Scheduled += queue.Scheduled
		total.Dead += queue.Dead
	}
	return total, err
}

// consumed returns the stream's last sequence, or fails if the instances have not stored all of it.
func (s *site) consumed(ctx context.Context) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	consumer, err := s.client.stream.Consumer(ctx, shop.Stream, shop.Consumer)
	if err != nil {
		return 0, err
	}
	info := consumer.CachedInfo()
	if info.NumPending > 0 || info.NumAckPending > 0 {
		return 0, fmt.Errorf("NATS holds %d new and %d unacknowledged messages", info.NumPending, info.NumAckPending)
	}
	return info.Delivered.Stream, nil
}

// idle looks at the stream on either side of the queues, so that a message which moves between them is seen.
func (s *site) idle(ctx context.Context) error {
	before, err := s.consumed(ctx)
	if err != nil {
		return err
	}
	err = s.checkQueuesEmpty(ctx)
	if err == nil && s.brokers != nil {
		// What comes from these sends nothing further, so it is enough to follow it: outbox, broker, inbox.
		err = s.brokers.drained(ctx)
		if err == nil {
			err = s.checkQueuesEmpty(ctx)
		}
	}
	if err != nil {
		return err
	}
	after, err := s.consumed(ctx)
	if err == nil && after != before {
		err = errors.New("messages are still arriving")
	}
	return err
}

func (s *site) checkQueuesEmpty(ctx context.Context) error {
	left, err := s.backlog(ctx)
	if err == nil && left.Ready+left.Running+left.Scheduled > 0 {
		return fmt.Errorf("the queues hold %d ready, %d running and %d scheduled messages", left.Ready, left.Running, left.Scheduled)
	}
	return err
}

// settledBooks waits until no message is on its way, and returns what took effect. A dead letter fails it.
func (s *site) settledBooks(ctx context.Context) (ledger.Books, error) {
	err := s.awaitIdle(ctx)
	if err == nil {
		err = s.checkNoneDead(ctx)
	}
	if err != nil {
		return ledger.Books{}, err
	}
	var books ledger.Books
	err = until(ctx, func() (err error) { // the pool may still hold connections that a fault broke
		books, err = shop.ReadBooks(ctx, s.store.Pool(), s.schema)
		return err
	})
	return books, err
}

func (s *site) awaitIdle(ctx context.Context) error {
	err := until(ctx, func() error { return s.idle(ctx) })
	if err != nil {
		return fmt.Errorf("messages are stuck: %w", err)
	}
	return nil
}

func (s *site) deadGroups(ctx context.Context) (dead []durability.DeadGroup, _ error) {
	err := until(ctx, func() (err error) {
		dead, err = s.store.DeadGroups(ctx, durability.DeadFilter{}, 20)
		return err
	})
	return dead, err
}

// checkNoneDead passes over the letters of the handlers that are expected to have some.
func (s *site) checkNoneDead(ctx context.Context, expected ...string) error {
	dead, err := s.deadGroups(ctx)
	dead = slices.DeleteFunc(dead, func(group durability.DeadGroup) bool { return slices.Contains(expected, group.Handler) })
	if len(dead) > 0 {
		return fmt.Errorf("messages became dead letters: %+v", dead)
	}
	return err
}

// until repeats try until it succeeds, and returns its last error if patience or ctx ends first.
func until(ctx context.Context, try func() error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		err := try()
		if err == nil || !pause.For(ctx, 25*time.Millisecond) {
			return err
		}
	}
}
