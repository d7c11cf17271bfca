package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAQueueIsPausedAndResumed(t *testing.T) {
	sqlStores.run(t, func(s site) {
		s.migrated().bury("partner", "boom", "{}")
		assert.Contains(s, s.fails(exitNotFound, "queue", "pause", "partners"), `"partners" was not found`)
		assert.Contains(s, s.says("queue", "pause", "partner"), "Paused the queue partner.")
		assert.Contains(s, s.says("status"), "The queue partner is paused")
		assert.True(s, decoded[statusJSON](s, "status").Queues[0].Paused)

		assert.JSONEq(s, `{"queue":"partner","paused":false}`, s.says("queue", "resume", "partner", "--json"))
		assert.NotContains(s, s.says("status"), "paused")
	})
}
