package broker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/telemetry"
)

// script is a broker with one batch, and a store. It notes what both are told.
type script struct {
	messages []Message
	fetched  bool
	write    func(nth int) error
	writes   int
	events   []string
	log      bytes.Buffer
}

func newScript(header Header, sizes ...int) *script {
	s := &script{write: func(int) error { return nil }}
	for _, size := range sizes {
		s.messages = append(s.messages, Message{Headers: ReadHeaders(header), Body: make([]byte, size), FallbackID: "id"})
	}
	return s
}

func (s *script) note(format string, args ...any) {
	s.events = append(s.events, fmt.Sprintf(format, args...))
}

func (s *script) Fetch(ctx context.Context) (Batch, error) {
	if s.fetched {
		<-ctx.Done()
		return nil, nil
	}
	s.fetched = true
	return s, nil
}

func (s *script) Messages() []Message         { return s.messages }
func (s *script) Acknowledge(from, to int)    { s.note("acknowledge %d:%d", from, to) }
func (s *script) GiveBack(from int)           { s.note("give back %d:", from) }
func (s *script) Hold(context.Context) func() { return func() { s.note("release") } }

func (s *script) Receive(_ context.Context, incoming []port.Incoming) error {
	s.writes++
	err := s.write(s.writes)
	if err == nil {
		s.note("store %d", len(incoming))
	}
	return err
}

func (s *script) listenForAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := NewHost("test", observe.New(telemetry.Options{Logger: slog.New(slog.NewTextHandler(&s.log, nil))}))
		host.Go(func() { (&Listener{Host: host, Bus: s, Endpoint: "jobs"}).Run(s) })
		time.Sleep(time.Minute)
		host.Stop(t.Context())
	})
}

func TestWritesAreCutByBytesAndEachIsAcknowledgedAfterIt(t *testing.T) {
	s := newScript(nil, 1, 3<<20, 2<<20, 9<<20, 1, 1)
	s.listenForAMinute(t)
	assert.Equal(t, []string{
		"store 2", "acknowledge 0:2", "store 1", "acknowledge 2:3", "store 1", "acknowledge 3:4", "store 2", "acknowledge 4:6", "release",
	}, s.events)
}

func TestAStoreThatPanicsAndThenStaysAwayGetsNothingMoreAcknowledged(t *testing.T) {
	s := newScript(nil, 1, 1, 1, 1)
	s.write = func(nth int) error {
		switch nth {
		case 1:
			panic("a decorator's bug")
		case 2:
			return nil
		default:
			return errors.New("the store is down")
		}
	}
	s.listenForAMinute(t)
	assert.Equal(t, []string{"store 2", "acknowledge 0:2", "give back 2:", "release"}, s.events)
	assert.Contains(t, s.log.String(), "a decorator's bug")
}

func TestAnUntrustedListenerSaysOnceThatItDropsAnIdentity(t *testing.T) {
	s := newScript(Header{"gulo-tenant": {"acme"}}, 1, 1, 1)
	s.listenForAMinute(t)
	assert.Equal(t, 1, strings.Count(s.log.String(), "Trusted()"))
}

func TestABudgetHoldsBackWhatDoesNotFitAndLetsAGiantGoAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := NewBudget()
		release, err := budget.Reserve(t.Context(), nil, make([]byte, MaxBytesInFlight+1))
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err = budget.Reserve(ctx, Header{"a": {"b"}}, nil)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		release()
		_, err = budget.Reserve(t.Context(), Header{"a": {"b"}}, nil)
		assert.NoError(t, err)
	})
}
