// Command chaos is the fault rig. It runs three instances of a service as real
// processes, breaks them and their servers while clients retry, and checks what
// took effect against what the clients were told. See docs/reliability.md.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/gulobus/gulo/test/chaos/shop"
)

const runNames = "sealed, saga, brokers, redis or control, or without -short also deploy or everything"

func main() {
	shop.ServeIfChild()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "chaos:", err)
		os.Exit(1)
	}
}

func run() error {
	var (
		short   = flag.Bool("short", false, "make each run brief")
		only    = flag.String("run", "", "make only this run: "+runNames)
		seed    = flag.Uint64("seed", 0, "the seed of the keys and the schedule of faults (default random)")
		keys    = flag.Uint("keys", 0, "the least number of keys in each run (default the run's own)")
		faults  = flag.Uint("faults", 0, "the least number of faults in each run (default the run's own)")
		clients = flag.Uint("clients", 0, "how many keys are open at once (default the run's own)")
		verbose = flag.Bool("v", false, "print each fault as it ends")
		limit   = flag.Duration("limit", 30*time.Minute, "fail if the runs take longer than this in all")
	)
	flag.Parse()
	chosen := slices.DeleteFunc(plans(*short), func(p plan) bool { return *only != "" && p.name != *only })
	if len(chosen) == 0 || flag.NArg() > 0 {
		return errors.New("it takes no arguments, and -run must be " + runNames)
	}
	*seed = cmp.Or(*seed, 1+rand.Uint64N(1_000_000))

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeoutCause(ctx, *limit, errors.New("the time given by -limit has passed"))
	defer cancel()
	for _, p := range chosen {
		p.seed, p.keys, p.faults, p.clients = *seed, cmp.Or(int(*keys), p.keys), cmp.Or(int(*faults), p.faults), cmp.Or(int(*clients), p.clients)
		p.verbose = *verbose
		fmt.Printf("%s run, seed %d\n", p.name, p.seed)
		outcome, err := p.run(ctx)
		if outcome != nil {
			outcome.print(os.Stdout)
			err = errors.Join(err, outcome.verdict())
		}
		if err != nil {
			return fmt.Errorf("%s run, seed %d: %w", p.name, p.seed, err)
		}
		fmt.Print("passed\n\n")
	}
	return nil
}
