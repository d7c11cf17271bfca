package system

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/admin"
)

func TestBesideTheFirstRelease(t *testing.T) {
	programs := compileBuilds(t)
	onEachDatabase(t, programs, "it starts first", func(d deployment) { d.sharesKeysAndQueues(releasedBuild, mainBuild) })
	onEachDatabase(t, programs, "it starts second", func(d deployment) { d.sharesKeysAndQueues(mainBuild, releasedBuild) })
	onEachDatabase(t, programs, "it never reruns a sealed route", deployment.honoursSeals)
	onEachDatabase(t, programs, "its tables do for a build that may not migrate", deployment.worksUnmigrated)
	onEachDatabase(t, programs, "migration under traffic", deployment.migratesUnderTraffic)
}

func (i instance) pay(id string) (answer, error) {
	return i.tryPost("/payments", id, "application/json", `{"id":"`+id+`"}`)
}

// expectPayment pays, and checks which build's run the answer comes from.
func (i instance) expectPayment(id, ranOn string) {
	i.t.Helper()
	got, err := i.pay(id)
	require.NoError(i.t, err)
	assert.Equal(i.t, answer{status: http.StatusOK, body: `"` + ranOn + `"`}, got)
}

// expectEffects waits until each payment has had its own effect and those of three subscribers, once each.
func (d deployment) expectEffects(payments int) {
	d.Helper()
	d.await("every delivery is handled", func() bool { return d.count(`(SELECT DISTINCT kind, id FROM effects) AS e`) >= 4*payments })
	assert.Equal(d, 4*payments, d.count(`effects`))
	for _, build := range []string{releasedBuild, mainBuild} {
		assert.Equal(d, payments, d.count(`effects WHERE kind = $1 AND build = $2`, "queue "+build, build))
	}
	assert.Zero(d, d.count(d.table("dead_letters")))
}

func (d deployment) table(name string) string {
	return map[string]string{"postgres": "gulo.", "sqlite": "gulo_"}[d.dialect] + name
}

func (d deployment) sharesKeysAndQueues(firstBuild, secondBuild string) {
	first := d.start(firstBuild)
	first.expectPayment("alone", firstBuild)
	second := d.start(secondBuild)
	d.await("the schema is migrated", d.migrated)
	second.expectPayment("alone", firstBuild)

	for _, pair := range [][2]instance{{first, second}, {second, first}} {
		original, repeat := pair[0], pair[1]
		original.expectPayment(original.build, original.build)
		repeat.expectPayment(original.build, original.build)
		assert.Equal(d, http.StatusUnprocessableEntity, repeat.post("/payments", original.build, "application/json", `{"id":"changed"}`).status)
	}

	released := map[string]instance{firstBuild: first, secondBuild: second}[releasedBuild]
	released.stopCleanly()
	restarted := d.start(releasedBuild)
	restarted.expectPayment(mainBuild, mainBuild)
	restarted.expectPayment("after the restart", releasedBuild)
	d.expectEffects(4)
}

func (i instance) transfer(key string, headers ...string) (answer, error) {
	return i.tryPost("/transfers", key, "text/plain", "10", headers...)
}

func (d deployment) honoursSeals() {
	const lease = "-lease=2s"
	released, sealing := d.start(releasedBuild, lease), d.start(mainBuild, lease)
	for key, status := range map[string]int{"succeed": http.StatusOK, "fail": http.StatusInternalServerError} {
		got, err := sealing.transfer(key, "Seal", "true", "Then", key)
		require.NoError(d, err)
		require.Equal(d, status, got.status, got.body)
	}
	_, err := sealing.transfer("die", "Seal", "true", "Then", "die")
	require.Error(d, err)
	_, err = d.start(mainBuild, lease).transfer("unsealed", "Then", "die")
	require.Error(d, err)

	repeat := func(key string) string { return released.post("/transfers", key, "text/plain", "10").body }
	// This claim is the youngest, so by then the others' leases have ended too.
	d.await("the unsealed route runs again", func() bool {
		assert.Contains(d, repeat("die"), "REPLY_UNAVAILABLE")
		return repeat("unsealed") == releasedBuild
	})
	assert.Equal(d, mainBuild, repeat("succeed"))
	assert.Contains(d, repeat("fail"), "REPLY_UNAVAILABLE")
	assert.Contains(d, repeat("die"), "REPLY_UNAVAILABLE")
	for key, runs := range map[string]int{"succeed": 1, "fail": 1, "die": 1, "unsealed": 2} {
		assert.Equal(d, runs, d.count(`effects WHERE id = $1`, key), key)
	}
}

func (d deployment) worksUnmigrated() {
	released := d.start(releasedBuild)
	released.expectPayment("old", releasedBuild)
	unmigrated := d.start(mainBuild, "-disable-migrations")
	unmigrated.expectPayment("old", releasedBuild)
	unmigrated.expectPayment("new", mainBuild)
	d.expectEffects(2)

	claims, err := d.admin.FindKey(d.Context(), "new", 10)
	require.NoError(d, err)
	assert.Len(d, claims, 1)
	served, err := d.admin.Manifest(d.Context())
	require.NoError(d, err)
	assert.Len(d, served.Operations, 6)
	_, err = d.admin.Queues(d.Context())
	require.NoError(d, err)
	_, err = d.admin.Schedules(d.Context())
	require.NoError(d, err)
	_, err = d.admin.Sweep(d.Context(), nil)
	require.NoError(d, err)
	_, err = d.admin.Deployment(d.Context())
	require.ErrorIs(d, err, admin.ErrNoRegistry)
	assert.ErrorContains(d, err, "gulo migrate up")
	assert.False(d, d.migrated())

	require.NoError(d, d.admin.Migrate(d.Context()))
	assert.True(d, d.migrated())
	unmigrated.expectPayment("after the migration", mainBuild)
	d.expectEffects(3)
	assert.Equal(d, 1, strings.Count(unmigrated.stopCleanly(), "gulo migrate up"), "it warns once")
}
