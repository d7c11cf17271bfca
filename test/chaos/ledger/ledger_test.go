package ledger

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCheckFindsEachFlaw(t *testing.T) {
	for name, test := range map[string]struct {
		spoil func(*History, *Books)
		want  Flaws
	}{
		"none":            {func(*History, *Books) {}, Flaws{}},
		"unknown outcome": {func(h *History, _ *Books) { h.Unknown("b") }, Flaws{}},
		"lost":            {func(h *History, _ *Books) { h.Acknowledged("b", "") }, Flaws{Lost: {"b"}}},
		"stuck":           {func(h *History, _ *Books) { h.Asked("b") }, Flaws{Stuck: {"b"}}},
		"forgotten":       {func(h *History, _ *Books) { h.RanAgain("a") }, Flaws{Forgotten: {"a"}}},
		"uncommitted reply": {
			func(h *History, _ *Books) { h.Acknowledged("a", "r2") },
			Flaws{UnequalReplies: {"a"}, FalseReply: {"a"}},
		},
		"doubled": {
			func(_ *History, b *Books) { b.Effects = append(b.Effects, Effect{Key: "a", Receipt: "r2"}) },
			Flaws{Doubled: {"a"}},
		},
		"unasked": {
			func(_ *History, b *Books) { b.Effects = append(b.Effects, Effect{Key: "b", Receipt: "r2"}) },
			Flaws{Unasked: {"b"}},
		},
		"message lost": {func(_ *History, b *Books) { b.FollowUps = b.FollowUps[:1] }, Flaws{MessageLost: {"a#1"}}},
		"message doubled": {
			func(_ *History, b *Books) { b.FollowUps = append(b.FollowUps, FollowUp{"r1", 0}) },
			Flaws{MessageDoubled: {"a#0"}},
		},
		"optional message left out": {func(_ *History, b *Books) { b.Effects[0].Optional = 1 }, Flaws{}},
		"optional message doubled": {
			func(_ *History, b *Books) {
				b.Effects[0].Optional = 1
				b.FollowUps = append(b.FollowUps, FollowUp{"r1", 2}, FollowUp{"r1", 2})
			},
			Flaws{MessageDoubled: {"a#2"}},
		},
		"message leaked": {
			func(_ *History, b *Books) { b.FollowUps = append(b.FollowUps, FollowUp{"r2", 0}) },
			Flaws{MessageLeaked: {"r2#0"}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var history History
			history.Acknowledged("a", "r1")
			history.Acknowledged("a", "r1")
			history.Acknowledged("a", "")
			books := Books{Effects: []Effect{{Key: "a", Receipt: "r1", Sent: 2}}, FollowUps: []FollowUp{{"r1", 0}, {"r1", 1}}}
			test.spoil(&history, &books)

			flaws := history.Check(books)

			assert.Equal(t, test.want, flaws)
			assert.Equal(t, len(test.want) > 0, flaws.Err() != nil)
		})
	}
}
