// Command gulo operates a service's stores: it migrates them, shows queues, sagas and
// instances, finds and frees keys, replays dead letters, and serves the console.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"os/user"
	"syscall"

	"github.com/alecthomas/kong"
	"github.com/mattn/go-isatty"
	"github.com/redis/go-redis/v9/logging"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/internal/display"
	"github.com/gulobus/gulo/message"
)

const (
	exitFailed      = 1
	exitUsage       = 2
	exitNotFound    = 3
	exitDeclined    = 4
	exitInterrupted = 130
)

const description = `Operate the stores of a service that uses Gulo.

Exit codes: 0 done, 1 failed, 2 wrong usage, 3 not found, 4 not confirmed, 130 interrupted.`

type commandLine struct {
	Stores   stores `embed:""`
	JSON     bool   `help:"Print JSON instead of tables."`
	Yes      bool   `short:"y" help:"Do not ask before a change."`
	Operator string `env:"GULO_OPERATOR" placeholder:"NAME" help:"Your name in the audit. The default is your user's name."`

	Status    statusCommand    `cmd:"" help:"Show each queue's depth and age, and the schedules."`
	Search    searchCommand    `cmd:"" help:"Find all that has to do with a key or an id."`
	Queue     queueCommand     `cmd:"" help:"Show, pause or resume a queue, and run or cancel one of its messages."`
	Keys      keysCommand      `cmd:"" help:"Find, release and resolve the keys that clients sent."`
	Dead      deadCommand      `cmd:"" help:"List, replay and discard dead letters."`
	Sagas     sagasCommand     `cmd:"" help:"List, show and abort the instances of sagas, and mend stuck ones."`
	Instances instancesCommand `cmd:"" help:"List the instances and their handlers, or forget one that is gone."`
	Manifest  manifestCommand  `cmd:"" help:"List the operations that the instances serve, and what each promises after a crash."`
	Erase     eraseCommand     `cmd:"" help:"Delete a tenant's or a caller's payloads, stored replies and saga state."`
	Audit     auditCommand     `cmd:"" help:"List who changed what."`
	Migrate   migrateCommand   `cmd:"" help:"Create or upgrade Gulo's tables."`
	Sweep     sweepCommand     `cmd:"" help:"Delete expired keys and old activity now."`
	Console   consoleCommand   `cmd:"" help:"Serve the console on this machine, until interrupted."`
}

func main() {
	logging.Disable() // the Redis client would log what it also returns
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(run(ctx, os.Args[1:], &terminal{
		in: os.Stdin, out: os.Stdout, err: os.Stderr,
		attended: isatty.IsTerminal(os.Stdin.Fd()) || isatty.IsCygwinTerminal(os.Stdin.Fd()),
	}))
}

func run(ctx context.Context, args []string, term *terminal) int {
	var line commandLine
	parser := kong.Must(&line, kong.Name("gulo"), kong.Description(description), kong.Writers(term.out, term.err),
		kong.Bind(term, &line.Stores),
		kong.BindToProvider(func() (context.Context, error) {
			return message.WithCaller(ctx, message.Caller{ID: line.operator()}), nil
		}),
		kong.BindToProvider(func() (*admin.Admin, error) { return line.Stores.open(ctx, mustExist) }))
	if len(args) == 0 {
		args = []string{"--help"}
	}
	command, err := parser.Parse(args)
	if err != nil {
		err = usage("%w; see gulo --help", err)
	} else {
		term.json, term.yes = line.JSON, line.Yes
		err = command.Run()
		line.Stores.close()
	}
	if err == nil {
		return 0
	}
	fmt.Fprintln(term.err, "gulo:", display.Lines(redact(err.Error())))
	return exitCode(ctx, err)
}

func (line *commandLine) operator() string {
	self, err := user.Current()
	if line.Operator != "" || err != nil {
		return line.Operator
	}
	return self.Username
}

// usageError is a mistake in the command line.
type usageError struct{ error }

func usage(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func exitCode(ctx context.Context, err error) int {
	switch {
	case ctx.Err() != nil:
		return exitInterrupted
	case errors.As(err, new(usageError)), message.Public(err).Code == message.InvalidArgument:
		return exitUsage
	case errors.Is(err, admin.ErrNotFound):
		return exitNotFound
	case errors.Is(err, errDeclined), errors.Is(err, admin.ErrClaimChanged):
		return exitDeclined
	default:
		return exitFailed
	}
}
