package main

import (
	"runtime"
	"slices"
	"time"
)

// plan describes one run.
type plan struct {
	name         string
	keys, faults int
	clients      int
	seed         uint64
	verbose      bool
	// The lanes strike side by side, so their faults overlap.
	lanes []lane

	// checkoutsInEight is how many of every eight keys start a saga. It needs deploys.
	checkoutsInEight int64
	// rest is how long a client waits between keys, on average.
	rest time.Duration

	withStandby, withBrokers, deploys, onRedis, unsealed bool
}

func plans(short bool) []plan {
	instances := lane{killInstance, freezeInstance, freezeFetch, restartInstance, exhaustPool}
	lostAnswers := lane{dropCommit, dropClaim, dropSeal, dropGORMCommit, dropGroupCommit, dropRouteCommit}
	cuts := lane{cutPostgres, cutNATS, killNATS}
	outages := lane{crashPostgres, switchOver, stopStandby, makeReadOnly}
	if runtime.GOOS == "linux" {
		outages = append(outages, fillDisk)
	}
	rolling := lane{replaceInstance, replaceInstance, replaceInstance, killInstance, freezeInstance}

	// An outage stops all traffic for seconds, so in a long run it strikes less often than the rest.
	sealed := plan{
		name: "sealed", keys: 100_000, faults: 220, clients: 192, withStandby: true,
		lanes: []lane{slices.Repeat(instances, 4), slices.Concat(outages, slices.Repeat(cuts, 2), slices.Repeat(lostAnswers, 5))},
	}
	deploy := plan{
		name: "deploy", keys: 20_000, faults: 66, clients: 64, deploys: true,
		lanes: []lane{rolling, slices.Concat(cuts, lane{crashPostgres, dropCommit, dropRouteCommit})},
	}
	saga := plan{
		name: "saga", keys: 11_500, faults: 100, clients: 8, deploys: true, checkoutsInEight: 7,
		lanes: []lane{rolling, slices.Concat(cuts, lane{crashPostgres, dropCommit, dropGroupCommit})},
	}
	// Callers do not wait for a broker, so without a rest they would bury one that is away.
	brokers := plan{
		name: "brokers", keys: 10_000, faults: 68, clients: 8, rest: 100 * time.Millisecond, deploys: true, withBrokers: true,
		lanes: []lane{
			slices.Concat(rolling, lane{freezeSession, restartInstance}),
			{crashPostgres, cutKafka, cutKafka, killKafka, killKafka},
			{cutRabbit, cutRabbit, cutRabbit, alarmRabbit, killRabbit},
		},
	}
	everything := plan{
		name: "everything", keys: 10_000, faults: 150, clients: 16, rest: 400 * time.Millisecond,
		withStandby: true, withBrokers: true, deploys: true, checkoutsInEight: 2,
		lanes: []lane{
			slices.Repeat(slices.Concat(rolling, instances, lane{freezeSession}), 3),
			slices.Concat(outages, cuts, slices.Repeat(lostAnswers, 2), lane{cutKafka, cutKafka, killKafka}),
			{cutRabbit, cutRabbit, cutRabbit, alarmRabbit, killRabbit},
		},
	}
	redis := plan{
		name: "redis", keys: 10_000, faults: 27, clients: 128, onRedis: true,
		lanes: []lane{{killInstance, freezeInstance, restartInstance}, slices.Concat(cuts, lane{crashPostgres, dropCommit, killRedis})},
	}
	control := plan{name: "control", keys: 150, faults: 3, clients: 32, unsealed: true, lanes: []lane{{killInstance}}}
	if short {
		sealed.keys, sealed.faults, sealed.clients = 2000, 29, 32
		sealed.lanes = []lane{slices.Repeat(instances, 3), slices.Concat(outages, cuts, lostAnswers)}
		saga.keys, saga.faults, saga.clients = 400, 11, 4
		// RabbitMQ takes too long to start again. Both deploys and rollbacks are in the deck, so that they overlap its slow alarm.
		brokers.keys, brokers.faults = 400, 20
		brokers.lanes = []lane{
			append(slices.Repeat(lane{replaceInstance}, 12), killInstance, freezeSession, restartInstance),
			{crashPostgres, cutKafka, killKafka},
			{cutRabbit, alarmRabbit},
		}
		redis.keys, redis.faults, redis.clients = 400, 4, 32
		redis.lanes = []lane{{killInstance, freezeInstance}, {killRedis, dropCommit}}
		return []plan{sealed, saga, brokers, redis, control} // saga and brokers make the same rolling deploy as deploy
	}
	return []plan{sealed, deploy, saga, brokers, everything, redis, control}
}
