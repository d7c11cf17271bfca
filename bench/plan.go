package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gulobus/gulo/bench/internal/measure"
	"github.com/gulobus/gulo/bench/internal/rig"
)

const usualDistance = time.Millisecond

// A scenario is one kind of work, and the systems that do it. Zero values are the usual ones.
type scenario struct {
	name    string
	work    string
	extra   bool // runs only when named
	callers []int
	// distantCallers get cells at the usual distance too, unless flags choose the callers or the distance.
	distantCallers []int
	rounds         int
	duration       time.Duration
	systems        []system
}

// A system is one contender. Several of one name are variants, which differ in their settings.
type system struct {
	name, variant string
	measure       measure.Func
}

func (s system) label() string { return strings.TrimSuffix(s.name+"/"+s.variant, "/") }

func (s system) namedBy(name string) bool { return name == s.name || name == s.label() }

// A cell is a scenario at one number of callers, and one distance from the database.
type cell struct {
	scenario  string
	load      rig.Load
	roundTrip time.Duration
	rounds    int
	systems   []system
}

// plan returns the cells that the options select.
func plan(o options, all []scenario) (cells []cell, err error) {
	chosen, err := chooseScenarios(o.scenarios, all)
	if err != nil {
		return nil, err
	}
	unmatched := slices.Clone(o.systems)
	for _, s := range chosen {
		var systems []system
		for _, candidate := range s.systems {
			if len(o.systems) == 0 || slices.ContainsFunc(o.systems, candidate.namedBy) {
				systems = append(systems, candidate)
				unmatched = slices.DeleteFunc(unmatched, candidate.namedBy)
			}
		}
		if len(systems) == 0 {
			continue
		}
		add := func(counts []int, roundTrip time.Duration) {
			for _, callers := range counts {
				cells = append(cells, cell{
					scenario:  s.name,
					load:      rig.Load{Callers: callers, Duration: cmp.Or(o.duration, s.duration, 2500*time.Millisecond)},
					roundTrip: roundTrip,
					rounds:    cmp.Or(o.rounds, s.rounds, 3),
					systems:   systems,
				})
			}
		}
		add(firstFilled(o.callers, s.callers, []int{64}), o.roundTrip)
		if len(o.callers) == 0 && o.roundTrip == 0 {
			add(s.distantCallers, usualDistance)
		}
	}
	if len(unmatched) > 0 {
		return nil, fmt.Errorf("no chosen scenario has the system %q: -list shows them", unmatched[0])
	}
	return cells, nil
}

func chooseScenarios(names []string, all []scenario) (chosen []scenario, err error) {
	for _, name := range names {
		if name != "all" && !slices.ContainsFunc(all, func(s scenario) bool { return s.name == name }) {
			return nil, fmt.Errorf("there is no scenario %q: -list shows them", name)
		}
	}
	for _, s := range all {
		if len(names) == 0 && !s.extra || slices.Contains(names, s.name) || slices.Contains(names, "all") {
			chosen = append(chosen, s)
		}
	}
	return chosen, nil
}

func firstFilled(lists ...[]int) []int {
	return lists[slices.IndexFunc(lists, func(list []int) bool { return len(list) > 0 })]
}
