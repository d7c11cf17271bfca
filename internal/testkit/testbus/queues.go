package testbus

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/message"
)

// Idle waits until every stored message has been handled or is dead.
func Idle(t testing.TB, store durability.Store) {
	t.Helper()
	Eventually(t, "the queues are empty", func() bool {
		stats, err := store.QueueStats(t.Context())
		return err == nil && !slices.ContainsFunc(stats, func(q durability.QueueStats) bool { return q.Ready+q.Running+q.Scheduled > 0 })
	})
}

// Letter is a dead letter, opened.
type Letter struct {
	message.Envelope
	durability.Failure
}

// DeadLetters waits until the store has count dead letters, and returns them.
func DeadLetters(t testing.TB, store durability.Store, count int) (letters []Letter) {
	t.Helper()
	var dead []durability.DeadLetter
	Eventually(t, "the dead letters are there", func() bool {
		var err error
		dead, err = store.DeadLetters(t.Context(), durability.DeadFilter{}, count+10)
		return err == nil && len(dead) >= count
	})
	for _, stored := range dead {
		letter := Letter{Failure: *stored.Failure}
		require.NoError(t, letter.UnmarshalBinary(stored.Envelope))
		letters = append(letters, letter)
	}
	require.Len(t, letters, count)
	return letters
}

// Ready waits until a bus's readiness is as given, and returns what its checks say.
func Ready(t testing.TB, b *bus.Bus, ready bool) string {
	t.Helper()
	var health bus.Health
	Eventually(t, fmt.Sprint("readiness is ", ready), func() bool {
		health = b.Health(t.Context())
		return health.Ready == ready
	})
	return fmt.Sprint(health.Checks)
}

// Job is a message that stands for some work.
type Job struct {
	Name    string `json:"name"`
	Padding string `json:"padding,omitempty"`
}

// MessageName returns its wire name.
func (Job) MessageName() string { return "jobs.run" }

// Jobs records the jobs that were handled. The zero Jobs has none.
type Jobs struct {
	mu        sync.Mutex
	names     []string
	envelopes map[string]message.Envelope
}

// Handle records a job.
func (j *Jobs) Handle(ctx context.Context, job Job) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.envelopes == nil {
		j.envelopes = map[string]message.Envelope{}
	}
	j.names = append(j.names, job.Name)
	j.envelopes[job.Name], _ = message.EnvelopeFrom(ctx)
	return nil
}

// Names returns one name for each time that a job was handled, in order.
func (j *Jobs) Names() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.names)
}

// Await waits until jobs have been handled, and returns the last one's envelope.
func (j *Jobs) Await(t testing.TB, names ...string) (envelope message.Envelope) {
	t.Helper()
	for _, name := range names {
		Eventually(t, "job "+name+" is handled", func() (handled bool) {
			j.mu.Lock()
			defer j.mu.Unlock()
			envelope, handled = j.envelopes[name]
			return handled
		})
	}
	return envelope
}

// Numbered returns the names prefix0, prefix1 and so on.
func Numbered(prefix string, count int) (names []string) {
	for i := range count {
		names = append(names, prefix+strconv.Itoa(i))
	}
	return names
}
