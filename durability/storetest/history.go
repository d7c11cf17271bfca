package storetest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/assert"

	"github.com/gulobus/gulo/dedup"
)

var historyTests = map[string]func(claimSuite){"concurrent histories are linearizable": claimSuite.linearizable}

// The model has no clock. A lease or a window is either long, and never ends,
// or fleeting, and may end at any moment.
const fleeting = time.Millisecond

// modelClaim is one key. The zero value is no claim.
type modelClaim struct {
	token               int64
	done                bool
	fleeting, forgetful bool // the lease, and the window
	reply               string
}

func (m modelClaim) mayEnd() bool { return (m.done && m.forgetful) || (!m.done && m.fleeting) }

// step returns what the key may be after change got answer, or nothing if it cannot have.
func (m modelClaim) step(change dedup.Change, answer dedup.Answer) (next []modelClaim) {
	applied, owns := answer.Verdict == dedup.Applied, m.token == change.Token
	allow := func(possible bool, then modelClaim) {
		if possible {
			next = append(next, then)
		}
	}
	after := m
	switch change.Action {
	case dedup.ActionClaim:
		allow(applied && (m.token == 0 || m.mayEnd()),
			modelClaim{token: change.Token, fleeting: change.Lease == fleeting, forgetful: change.Window == fleeting})
		allow(!applied && m.token != 0 && m.done == (answer.Record.State == dedup.StateReplied) && m.reply == string(answer.Record.Reply), m)
		return next
	case dedup.ActionSettle:
		after.done, after.reply = true, string(change.Reply)
	case dedup.ActionRelease:
		after = modelClaim{}
	case dedup.ActionRenew:
		after.fleeting = false
	}
	allow(applied && owns && !m.done, after)
	allow(applied && owns && m.done && change.Action == dedup.ActionSettle, m)
	allow(!applied && (!owns || (m.done && change.Action != dedup.ActionSettle)), m)
	return next
}

var claimModel = (&porcupine.NondeterministicModel{
	Init: func() []any { return []any{modelClaim{}} },
	Step: func(state, input, output any) (next []any) {
		before := []modelClaim{state.(modelClaim)}
		if before[0].mayEnd() && before[0].forgetful {
			before = append(before, modelClaim{}) // a sweep may have taken it
		}
		for _, m := range before {
			for _, after := range m.step(input.(dedup.Change), output.(dedup.Answer)) {
				next = append(next, after)
			}
		}
		return next
	},
}).ToModel()

func (s claimSuite) linearizable() {
	const clients, rounds, keysAtOnce = 6, 40, 2
	keys := make([]dedup.Change, rounds)
	for i := range keys {
		keys[i] = newClaim(fmt.Sprint(i))
	}
	var (
		mu        sync.Mutex
		histories = map[dedup.ID][]porcupine.Operation{}
		running   sync.WaitGroup
		began     = time.Now()
	)
	do := func(client int, change dedup.Change) dedup.Answer {
		call := time.Since(began)
		answer := s.write(change)[0]
		operation := porcupine.Operation{ClientId: client, Input: change, Output: answer, Call: int64(call), Return: int64(time.Since(began))}
		mu.Lock()
		defer mu.Unlock()
		histories[change.ID] = append(histories[change.ID], operation)
		return answer
	}
	for client := range clients {
		running.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(client)))
			for round := range 2 * rounds {
				c := rival(keys[min(round/2+random.IntN(keysAtOnce), rounds-1)])
				if random.IntN(3) > 0 {
					c.Lease = fleeting
				}
				if random.IntN(8) > 0 {
					c.Window = fleeting
				}
				// A caller who was refused sometimes acts as the owner all the same.
				if do(client, c).Verdict != dedup.Applied && random.IntN(4) > 0 {
					continue
				}
				steps := []dedup.Change{renewal(c), settlement(c, dedup.StateReplied, fmt.Append(nil, c.Token)), release(c)}
				for _, step := range slices.Delete(steps, 0, random.IntN(len(steps))) {
					do(client, step)
				}
				_, err := s.store.SweepClaims(s.Context(), 10)
				assert.NoError(s, err)
			}
		})
	}
	running.Wait()
	for id, history := range histories {
		assert.True(s, porcupine.CheckOperations(claimModel, history), "the history of claim %s is not linearizable: %+v", id, history)
	}
}
