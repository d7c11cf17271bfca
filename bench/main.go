// Command bench measures Gulo beside its peers, on a PostgreSQL server of its own.
// Run it with "make bench", and see its flags with "make bench ARGS=-h".
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"runtime/pprof"
	"syscall"

	"github.com/gulobus/gulo/bench/internal/report"
	"github.com/gulobus/gulo/bench/internal/rig"
)

func main() {
	slog.SetLogLoggerLevel(slog.LevelWarn)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) (err error) {
	o, err := parseOptions(args, stderr)
	if err != nil {
		return err
	}
	if o.list {
		list(stdout, scenarios(o))
		return nil
	}
	cells, err := plan(o, scenarios(o))
	if err != nil {
		return err
	}

	var cleanups rig.Cleanups
	defer func() { err = errors.Join(err, cleanups.Close()) }()
	cluster, err := rig.StartCluster(ctx, &cleanups, o.postgres...)
	if err != nil {
		return err
	}
	server, err := cluster.Describe(ctx)
	if err != nil {
		return err
	}
	fmt.Fprintf(stderr, "%s %s/%s, %d CPUs, %d connections for each system\n%s\n\n",
		runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), o.connections, server)
	if err := startProfiles(o, &cleanups); err != nil {
		return err
	}

	// A cell that fails is reported at the end, and does not cost the others.
	var all []report.Result
	for _, c := range cells {
		results, failure := (&runner{cell: c, options: o, cluster: cluster, progress: stderr}).run(ctx)
		if err, all = errors.Join(err, failure), append(all, results...); ctx.Err() != nil {
			break
		}
		if o.json {
			for _, result := range results {
				err = errors.Join(err, json.NewEncoder(stdout).Encode(result))
			}
		}
	}
	if o.short || len(all) == 0 {
		return err
	}
	if o.json {
		stdout = stderr
	}
	fmt.Fprintln(stderr)
	return errors.Join(err, report.WriteTables(stdout, all))
}

func list(w io.Writer, all []scenario) {
	for _, s := range all {
		fmt.Fprintf(w, "%s: %s", s.name, s.work)
		if s.extra {
			fmt.Fprint(w, " (runs only when named)")
		}
		fmt.Fprintln(w)
		for _, system := range s.systems {
			fmt.Fprintln(w, "   ", system.label())
		}
	}
}

func startProfiles(o options, cleanups *rig.Cleanups) error {
	if o.memProfile != "" {
		file, err := os.Create(o.memProfile)
		if err != nil {
			return err
		}
		cleanups.DeferClose(func() error { return errors.Join(pprof.Lookup("allocs").WriteTo(file, 0), file.Close()) })
	}
	if o.cpuProfile == "" {
		return nil
	}
	file, err := os.Create(o.cpuProfile)
	if err != nil {
		return err
	}
	cleanups.DeferClose(file.Close)
	cleanups.DeferStop(pprof.StopCPUProfile)
	return pprof.StartCPUProfile(file)
}
