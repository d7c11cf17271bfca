package gulonats_test

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	gulonats "github.com/gulobus/gulo/transports/nats"
)

func streamOf(subjects ...string) jetstream.StreamConfig {
	return jetstream.StreamConfig{Name: "JOBS", Subjects: subjects}
}

func listenTo(subjects ...string) gulonats.Endpoint {
	return gulonats.Listen("JOBS", "workers", gulonats.Subjects(subjects...))
}

func TestAnOldBuildsStartNarrowsAndResetsNothing(t *testing.T) {
	n, log := newServer(t), &logs{}
	set := handlers.Set{handlers.Command(record[job](nil))}
	older := jetstream.StreamConfig{Name: "JOBS", Subjects: []string{"jobs.run"}, MaxAge: time.Hour, Metadata: map[string]string{"team": "a"}}
	n.joinWith(older, bus.Options{}, set, listenTo("jobs.run"))

	newer := jetstream.StreamConfig{Name: "JOBS", Subjects: []string{"jobs.run", "more.*"}, MaxAge: 24 * time.Hour, Description: "new", Metadata: map[string]string{"tier": "1"}}
	n.joinWith(newer, bus.Options{}, set, gulonats.Listen("JOBS", "workers", gulonats.Subjects("jobs.run", "more.*"), gulonats.InOrder(), gulonats.AckWait(time.Minute)))
	stream, consumer := n.stream(), n.consumer().Config
	stream.MaxMsgs, consumer.MaxDeliver, consumer.Description = 5000, 50, "an operator's"
	_, err := n.js.UpdateStream(t.Context(), stream)
	require.NoError(t, err)
	_, err = n.js.UpdateConsumer(t.Context(), "JOBS", consumer)
	require.NoError(t, err)
	assert.Equal(t, []string{"jobs.run", "more.*"}, stream.Subjects)
	assert.Equal(t, []string{"jobs.run", "more.*"}, consumer.FilterSubjects)
	assert.Equal(t, 24*time.Hour, stream.MaxAge)
	assert.Subset(t, stream.Metadata, map[string]string{"team": "a", "tier": "1"})
	assert.Equal(t, time.Minute, consumer.AckWait)
	assert.Equal(t, 1, consumer.MaxAckPending)

	n.joinWith(older, bus.Options{Telemetry: log.telemetry()}, set, listenTo("jobs.run"))
	assert.Equal(t, stream, n.stream())
	assert.Equal(t, consumer, n.consumer().Config)
	for _, difference := range []string{"also takes the subjects [more.*]", "max_age is 86400000000000", "one message at a time", "ack wait is 1m0s", "limits deliveries"} {
		assert.Contains(t, log.String(), difference)
	}
}

func TestAWiderSubjectReplacesThoseItCoversAndAClashIsOnlyLogged(t *testing.T) {
	n, log := newServer(t), &logs{}
	n.joinWith(streamOf("jobs.a", "jobs.b", "x.*"), bus.Options{}, nil, listenTo("jobs.a", "jobs.b"))
	n.joinWith(streamOf("jobs.*", "*.y"), bus.Options{Telemetry: log.telemetry()}, nil, listenTo("jobs.*"))
	assert.ElementsMatch(t, []string{"jobs.*", "x.*"}, n.stream().Subjects)
	assert.Equal(t, "jobs.*", n.consumer().Config.FilterSubject)
	assert.Contains(t, log.String(), "*.y cannot be added")

	n.joinWith(streamOf("jobs.a"), bus.Options{}, nil, listenTo())
	n.joinWith(streamOf("jobs.a"), bus.Options{}, nil, listenTo("jobs.a"))
	assert.Equal(t, []string{">"}, n.consumer().Config.FilterSubjects)
}

func TestASettingThatTheServerRefusesStillLetsSubjectsBeAdded(t *testing.T) {
	n, log := newServer(t), &logs{}
	n.joinWith(jetstream.StreamConfig{Name: "JOBS", MaxAge: time.Hour}, bus.Options{}, nil)
	n.joinWith(jetstream.StreamConfig{Name: "JOBS", Subjects: []string{"more"}, Duplicates: 2 * time.Hour}, bus.Options{Telemetry: log.telemetry()}, nil)
	assert.Equal(t, []string{"JOBS", "more"}, n.stream().Subjects)
	assert.Contains(t, log.String(), "refuses a stream's new settings")
}

func TestBuildsThatStartAtOnceAllGetTheirSubjects(t *testing.T) {
	n := newServer(t)
	var subjects []string
	var builds []*bus.Bus
	for i := range 5 {
		subject := fmt.Sprint("jobs.", i)
		subjects, builds = append(subjects, subject), append(builds, n.build(streamOf(subject), bus.Options{}, nil, listenTo(subject)))
	}
	var starting sync.WaitGroup
	for _, b := range builds {
		starting.Go(func() { assert.NoError(t, b.Start(t.Context())) })
	}
	starting.Wait()
	testbus.Eventually(t, "both have every subject", func() bool {
		return len(n.stream().Subjects) == len(subjects) && assert.ObjectsAreEqual(subjects, n.consumer().Config.FilterSubjects)
	})
}

func TestARunningBuildPutsBackSubjectsThatWereTakenAway(t *testing.T) {
	n := newServer(t)
	n.joinWith(streamOf("jobs.new"), bus.Options{}, nil, listenTo("jobs.new"))
	_, err := n.js.UpdateStream(t.Context(), streamOf("jobs.old"))
	require.NoError(t, err)
	_, err = n.js.UpdateConsumer(t.Context(), "JOBS", jetstream.ConsumerConfig{Durable: "workers", FilterSubject: "jobs.old"})
	require.NoError(t, err)
	testbus.Eventually(t, "both have both", func() bool { return len(n.stream().Subjects) == 2 && len(n.consumer().Config.FilterSubjects) == 2 })
}

func TestAConsumerThatIsWidenedToEverySubjectStillHearsOfNewMessages(t *testing.T) {
	n := newServer(t)
	set := handlers.Set{handlers.Command(record[job](nil))}
	for _, listen := range []gulonats.Endpoint{listenTo("jobs.run"), listenTo()} {
		require.NoError(t, n.join(bus.Options{}, set, listen).Stop(t.Context()))
	}
	n.publishTo("jobs.other", `{}`)
	testbus.Eventually(t, "the consumer counts it", func() bool {
		info := n.consumer()
		return info.NumPending == 1 || info.NumAckPending == 1
	})
}
