package together

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/internal/testkit/testkafka"
	gulokafka "github.com/gulobus/gulo/transports/kafka"
)

func record(partition int, id, name string) *kgo.Record {
	return &kgo.Record{Partition: int32(partition), Value: []byte(`{"name":"` + name + `"}`), Headers: []kgo.RecordHeader{
		{Key: "Gulo-Id", Value: []byte(id)}, {Key: "Idempotency-Key", Value: []byte(name)},
	}}
}

func TestRecordsFromKafkaTakeEffectOnceInBatchesWithinTheRate(t *testing.T) {
	t.Parallel()
	s := postgresSite(t)
	const perSecond, burst = 40, 20
	topic, names := testkafka.New(t, 2), testbus.Numbered("job", 80)
	var records []*kgo.Record
	for i, name := range names {
		records = append(records, record(i%2, name, name))
		switch i % 10 {
		case 3: // a producer's resend, which the inbox drops
			records = append(records, record(0, name, name))
		case 6: // the same work in another message, which the policy drops
			records = append(records, record(1, "again "+name, name))
		}
		if i == 5 {
			records = append(records, record(0, poison, poison))
		}
	}

	var mu sync.Mutex
	var begun time.Time
	started, largest := map[string]bool{}, 0
	handle := func(ctx context.Context, jobs []job) error {
		mu.Lock()
		for _, j := range jobs {
			started[j.Name] = true
		}
		largest = max(largest, len(jobs))
		// A slow machine only makes this easier to meet.
		assert.LessOrEqual(t, float64(len(started)), burst+1+perSecond*time.Since(begun).Seconds(), "the rate was passed")
		mu.Unlock()
		return s.writeJobs(ctx, jobs)
	}
	for range 2 {
		b := s.instance(bus.Options{Queues: map[string]bus.QueueOptions{"partner": {Rate: bus.Rate{Count: perSecond, Per: time.Second}}}})
		gulokafka.New(b, gulokafka.Options{Brokers: topic.Brokers}, gulokafka.Listen(topic.Name, topic.Name, gulokafka.As[job]()))
		s.start(b, handlers.Batch(handle, 8, time.Minute, handlers.Queue("partner"), handlers.Dedup(dedup.Deduplicated())))
	}

	mu.Lock()
	begun = time.Now()
	mu.Unlock()
	topic.Produce(records...)

	testbus.Eventually(t, "every record is stored", func() bool { return topic.Lag() == 0 })
	s.settlesOn(names...)
	letter := testbus.DeadLetters(t, s.store, 1)[0]
	assert.Equal(t, poison, letter.Key)
	assert.Equal(t, 2, letter.Attempts)
	mu.Lock()
	defer mu.Unlock()
	assert.Greater(t, largest, 1, "no batch formed")
}
