package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"
)

// minConnections leaves Gulo one for its handlers, beside its own and its listener.
const minConnections = 8

type options struct {
	scenarios, systems  []string
	callers             []int
	rounds              int
	duration, roundTrip time.Duration
	connections         int
	postgres            []string
	allVariants         bool

	replayKeys, liveKeys, backlog, waiting int
	window                                 time.Duration

	json, list, short      bool
	cpuProfile, memProfile string
}

func parseOptions(args []string, usage io.Writer) (o options, err error) {
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(usage)
	flags.Func("scenario", "`names` of scenarios, or all (default: claim,grpc,http,replay,sealed,deferred,sqltx,route,queue,queue-tx,saga)", appendList(&o.scenarios))
	flags.Func("systems", "`names` of systems, or system/variant (default: all of each scenario)", appendList(&o.systems))
	flags.Func("callers", "`counts` of concurrent callers (default: the scenario's)", func(list string) error {
		for _, text := range split(list) {
			n, err := strconv.Atoi(text)
			if err != nil || n < 1 {
				return fmt.Errorf("%q is not a positive number", text)
			}
			o.callers = append(o.callers, n)
		}
		return nil
	})
	flags.IntVar(&o.rounds, "rounds", 0, "rounds for each system (default: the scenario's)")
	flags.DurationVar(&o.duration, "duration", 0, "the length of a round's load (default: the scenario's)")
	flags.DurationVar(&o.roundTrip, "rtt", 0, "a delay that is added to each round trip to PostgreSQL, such as 1ms")
	flags.IntVar(&o.connections, "connections", 32, "each system's budget of PostgreSQL connections, listeners included")
	flags.Func("postgres", "a server setting as `name=value`; may be repeated", func(setting string) error {
		o.postgres = append(o.postgres, setting)
		return nil
	})
	flags.BoolVar(&o.allVariants, "variants", false, "give every variant of a system full rounds, not only the best of a short trial")
	flags.IntVar(&o.replayKeys, "replay-keys", 10_000, "replay: finished keys to repeat")
	flags.IntVar(&o.liveKeys, "live-keys", 5_000_000, "growth: keys in the table")
	flags.IntVar(&o.backlog, "backlog", 1_000_000, "backlog: messages to drain, beside a tenth as many")
	flags.IntVar(&o.waiting, "waiting", 1_000_000, "waiting: instances in the table, each with a timer")
	flags.DurationVar(&o.window, "window", 10*time.Second, "sweep: how long a key lives; sweeps come twice in a window")
	flags.BoolVar(&o.json, "json", false, "print a JSON line for each system, and the tables to standard error")
	flags.BoolVar(&o.list, "list", false, "list the scenarios with their systems, and run nothing")
	flags.BoolVar(&o.short, "short", false, "run every scenario for a moment, to verify effects; the figures mean nothing")
	flags.StringVar(&o.cpuProfile, "cpuprofile", "", "write a CPU profile to `file`, tagged by scenario and system")
	flags.StringVar(&o.memProfile, "memprofile", "", "write an allocation profile to `file`")

	if err := flags.Parse(args); err != nil {
		return o, err
	}
	if flags.NArg() > 0 {
		return o, fmt.Errorf("unexpected argument %q: name a scenario with -scenario", flags.Arg(0))
	}
	if o.short {
		err = shorten(flags)
	}
	return o, errors.Join(err, o.validate())
}

// shorten changes the defaults, and leaves the flags that were given.
func shorten(flags *flag.FlagSet) (err error) {
	values := map[string]string{
		"scenario": "all", "callers": "8", "rounds": "1", "duration": "50ms", "connections": "10",
		"replay-keys": "100", "live-keys": "1000", "backlog": "1000", "waiting": "1000", "window": "100ms",
	}
	flags.Visit(func(f *flag.Flag) { delete(values, f.Name) })
	for name, value := range values {
		err = errors.Join(err, flags.Set(name, value))
	}
	return err
}

func (o options) validate() (err error) {
	for _, limit := range []struct {
		broken bool
		rule   string
	}{
		{o.rounds < 0, "-rounds must be positive"},
		{o.duration < 0, "-duration must be positive"},
		{o.roundTrip < 0, "-rtt must be positive"},
		{o.connections < minConnections, fmt.Sprint("-connections must be at least ", minConnections)},
		{o.replayKeys < 1, "-replay-keys must be positive"},
		{o.liveKeys < 1, "-live-keys must be positive"},
		{o.backlog < 10, "-backlog must be at least 10"},
		{o.waiting < 1, "-waiting must be positive"},
		{o.window < 10*time.Millisecond, "-window must be at least 10ms"},
	} {
		if limit.broken {
			err = errors.Join(err, errors.New(limit.rule))
		}
	}
	return err
}

func appendList(to *[]string) func(string) error {
	return func(list string) error {
		*to = append(*to, split(list)...)
		return nil
	}
}

func split(list string) []string {
	return slices.Compact(strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' }))
}
