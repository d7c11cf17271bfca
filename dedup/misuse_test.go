package dedup_test

import (
	"context"
	"errors"
	"log/slog"
	"reflect"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/telemetry"
)

func TestAPanicInAKeyFunctionOrAFingerprintIsAnInternalError(t *testing.T) {
	p := start(t, &inMemory{}, dedup.EngineOptions{})
	guard, err := p.Guard(dedup.Operation{Name: "pay", Message: reflect.TypeFor[Charge]()},
		dedup.Idempotent(dedup.KeyFrom(func(c Charge) string { return c.Invoice[:2] })))
	require.NoError(t, err)
	_, inKey := guard.Do(t.Context(), dedup.Call{Message: Charge{}}, succeed)
	_, inFingerprint := guard.Do(t.Context(), dedup.Call{Message: Charge{Invoice: "A1"}, Fingerprint: func() ([32]byte, error) { panic("a bug") }}, succeed)
	for _, err := range []error{inKey, inFingerprint, guard.CheckKey(dedup.Call{Message: Charge{}})} {
		require.Error(t, err)
		assert.Equal(t, message.Internal, message.Public(err).Code)
	}
	assert.Contains(t, p.log.String(), "a bug")
	assert.Zero(t, p.link.claims.Load())
}

// treacherous is an error that cannot be looked into.
type treacherous struct{ error }

func (treacherous) Is(error) bool { panic("a bug") }

func TestWorkThatEndsAbnormallyLeavesNoKeyStuck(t *testing.T) {
	guard := start(t, &inMemory{}, dedup.EngineOptions{}).guard(t, dedup.Idempotent())
	for name, work := range map[string]func(context.Context) ([]byte, error){
		"a panic":              func(context.Context) ([]byte, error) { panic("a bug") },
		"the goroutine's end":  func(context.Context) ([]byte, error) { runtime.Goexit(); return nil, nil },
		"a nil coded error":    func(context.Context) ([]byte, error) { return nil, (*message.Error)(nil) },
		"an error that panics": func(context.Context) ([]byte, error) { return nil, treacherous{errors.New("declined")} },
	} {
		ended := make(chan struct{})
		go func() {
			defer func() { _ = recover(); close(ended) }()
			call(t.Context(), guard, name, work)
		}()
		receive(t, ended)
		assert.Equal(t, "second", string(call(t.Context(), guard, name, replying("second")).Reply), name)
	}
}

// unencodable is a reply whose codec panics.
type unencodable struct{}

func (unencodable) MarshalJSON() ([]byte, error) { panic("a bug") }

// undecodable is a reply whose codec panics on a replay.
type undecodable struct{}

func (*undecodable) UnmarshalJSON([]byte) error { panic("a bug") }

func TestAPanicInAReplysCodecNeverRunsTheHandlerAgain(t *testing.T) {
	runs, policy := 0, handlers.Dedup(dedup.Idempotent())
	b := bus.New(bus.Options{Store: newSQLite(t), Durability: deduplicating, Telemetry: quiet})
	b.Register(
		handlers.Request(func(context.Context, Charge) (unencodable, error) { runs++; return unencodable{}, nil }, policy),
		handlers.Request(func(context.Context, Checkout) (undecodable, error) { runs++; return undecodable{}, nil }, policy),
	)
	startAndStop(t, b)
	for _, msg := range []message.Message{Charge{}, Checkout{}} {
		require.NoError(t, b.Execute(t.Context(), msg, bus.Key("k")))
		err := b.Execute(t.Context(), msg, bus.Key("k"))
		require.Error(t, err)
		require.NotErrorIs(t, err, dedup.ErrInFlight)
	}
	assert.Equal(t, 2, runs)
}

// buggy is a store that panics in all but WriteClaims.
type buggy struct {
	*inMemory
	prepares bool
}

func (b buggy) PrepareClaims(context.Context) error {
	if !b.prepares {
		panic("a bug in PrepareClaims")
	}
	return nil
}

func (buggy) InTransaction(context.Context) bool { panic("a bug in InTransaction") }

func (buggy) SweepClaims(context.Context, int) (int, error) { panic("a bug in SweepClaims") }

func TestAPanicInTheStoreEndsNothing(t *testing.T) {
	require.ErrorContains(t, dedup.NewEngine(buggy{}, dedup.EngineOptions{Telemetry: quiet}).Start(t.Context()), "a bug in PrepareClaims")
	synctest.Test(t, func(t *testing.T) {
		log := &logBuffer{}
		d := durability.NewDeduplicator(buggy{&inMemory{}, true}, deduplicating, telemetry.Options{Logger: slog.New(slog.NewTextHandler(log, nil))})
		require.NoError(t, d.Start(t.Context()))
		guard := process{Engine: d.Engine()}.guard(t, dedup.Deduplicated())
		require.NoError(t, call(t.Context(), guard, "k", succeed).err)
		time.Sleep(time.Hour)
		require.ErrorIs(t, call(t.Context(), guard, "k", succeed).err, dedup.ErrDuplicate)
		require.NoError(t, d.Stop(t.Context()))
		assert.Contains(t, log.String(), "a bug in SweepClaims")
	})
}

func TestAClaimsContextIsHarmlessOnceTheClaimHasEnded(t *testing.T) {
	var kept context.Context
	b := bus.New(bus.Options{Store: newSQLite(t), Durability: deduplicating, Telemetry: quiet})
	b.Register(handlers.Command(func(context.Context, Charge) error { return dedup.Keep(errors.New("charged")) }, handlers.Transactional()))
	startAndStop(t, b)
	guard := process{Engine: b.Engine()}.guard(t, dedup.Idempotent(dedup.Wait(patience), dedup.Detach()))
	var downstream string
	call(t.Context(), guard, "k", func(ctx context.Context) ([]byte, error) {
		kept, downstream = ctx, dedup.DownstreamKey(ctx, "charge")
		return nil, errors.New("declined")
	})

	require.ErrorIs(t, call(kept, guard, "k", succeed).err, context.Canceled)
	revived := context.WithoutCancel(kept)
	assert.Equal(t, downstream, dedup.DownstreamKey(revived, "charge"))

	// What is done in it reaches neither the ended claim nor the key's next owner.
	next, ended := running(t, guard, "k", "second", nil)
	require.Error(t, b.Execute(revived, Charge{}))
	repeat := inBackground(func() outcome { return call(revived, guard, "k", succeed) })
	eventually(t, func() bool { return b.Engine().Waiters() == 1 }, "it waits like any other")
	next.open()
	require.NoError(t, receive(t, ended).err)
	assert.Equal(t, "second", string(receive(t, repeat).Reply))
}
