package main

import (
	"bytes"
	"cmp"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/testkit/servers"
	"github.com/gulobus/gulo/internal/testkit/testenv"
	"github.com/gulobus/gulo/test/chaos/ledger"
	"github.com/gulobus/gulo/test/chaos/shop"
)

func TestMain(m *testing.M) {
	shop.ServeIfChild()
	goleak.VerifyTestMain(m)
}

// scene is a site on the tests' shared PostgreSQL.
type scene struct {
	site
	t   *testing.T
	url string
}

func newScene(t *testing.T) *scene {
	t.Helper()
	t.Parallel()
	url, schema := testenv.PostgresSchema(t)
	s := &scene{t: t, url: url}
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	require.NoError(t, s.open(t.Context(), url, schema))
	return s
}

func (s *scene) start(config shop.Config) *servers.Self {
	s.t.Helper()
	config.PostgresURL, config.Schema = s.url, s.schema
	if !strings.Contains(s.url, "?") {
		config.PostgresURL += "?connect_timeout=10"
	}
	config.NATSURL = cmp.Or(config.NATSURL, "nats://"+s.broker.Addr())
	config.Lease, config.StopTimeout = cmp.Or(config.Lease, lease), cmp.Or(config.StopTimeout, time.Minute)
	instance, err := s.addInstance(s.t.Context(), config)
	require.NoError(s.t, err)
	return instance
}

func (s *scene) order(through door, instance *servers.Self, order shop.Order) (answer, error) {
	return call[shop.Replayed](s.t.Context(), s.client, through, instance.Addr(), order)
}

// begin places an order, and returns once the instance's handler has written and is being held.
func (s *scene) begin(through door, instance *servers.Self, order shop.Order) (outcome func() (answer, error)) {
	s.t.Helper()
	var got answer
	var err error
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		got, err = s.order(through, instance, order)
	}()
	s.awaitHolding(instance, order)
	return func() (answer, error) {
		<-answered
		return got, err
	}
}

func (s *scene) awaitHolding(instance *servers.Self, order shop.Order) {
	s.t.Helper()
	s.await(func() error {
		if !bytes.Contains(instance.Log(), []byte(shop.HoldingLine+order.Key+"\n")) {
			return fmt.Errorf("no handler holds %s:\n%s", order.Key, lastWords(instance))
		}
		return nil
	})
}

// insist retries an order for as long as it is in flight.
func (s *scene) insist(instance *servers.Self, order shop.Order) answer {
	s.t.Helper()
	var got answer
	s.await(func() (err error) {
		if got, err = s.order(overHTTP, instance, order); err != nil {
			require.ErrorIs(s.t, err, dedup.ErrInFlight)
		}
		return err
	})
	return got
}

func (s *scene) await(condition func() error) {
	s.t.Helper()
	require.NoError(s.t, until(s.t.Context(), condition))
}

// requireOneEffectEach takes each key's receipt, or "" where the caller has none.
func (s *scene) requireOneEffectEach(receipts map[string]string) ledger.Books {
	s.t.Helper()
	var history ledger.History
	for key, receipt := range receipts {
		history.Acknowledged(key, receipt)
	}
	books, err := s.settledBooks(s.t.Context())
	require.NoError(s.t, err)
	require.NoError(s.t, history.Check(books).Err())
	return books
}
