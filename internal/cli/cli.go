package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"
)

const (
	exitFailure = 1
	exitUsage   = 2
)

// A command is a pointer to a struct of flags. It may also have kong's Validate method, whose error is a usage
// error, and its Help method, which gives the long description.
type command interface {
	run(ctx context.Context, con *console) error
}

type registration struct {
	name, summary string
	fresh         func() command
}

var commands []registration

// register adds a subcommand.
func register(name, summary string, fresh func() command) {
	commands = append(commands, registration{name, summary, fresh})
}

// Main runs the command that the process's arguments name, and returns its exit status.
func Main() int {
	if name, args, found := kaldiTool(os.Args); found {
		return runKaldiTool(name, args)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)
	return run(ctx, os.Args[1:], os.Stdout, os.Stderr)
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) (status int) {
	defer func() {
		if cause := recover(); cause != nil {
			fmt.Fprintf(stderr, "kiln: internal error: %v\n", cause)
			status = exitFailure
		}
	}()
	cmd, status := parse(args, stdout, stderr)
	if cmd == nil {
		return status
	}
	err := cmd.run(ctx, newConsole(stdout, stderr))
	switch {
	case err == nil:
		return 0
	case ctx.Err() != nil && errors.Is(err, ctx.Err()):
		fmt.Fprintln(stderr, "kiln: interrupted")
	default:
		fmt.Fprintf(stderr, "kiln: %v\n", err)
	}
	return exitFailure
}

// parse returns the command to run or, after help or a usage error, nil and the exit status.
func parse(args []string, stdout, stderr io.Writer) (command, int) {
	helped := false
	options := []kong.Option{
		kong.Name("kiln"), kong.Description("Train and run neural networks, on NVIDIA GPUs or the CPU."),
		kong.Writers(stdout, stderr), kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
		kong.Exit(func(int) { helped = true }),
	}
	byName := map[string]command{}
	for _, c := range commands {
		byName[c.name] = c.fresh()
		options = append(options, kong.DynamicCommand(c.name, c.summary, "", byName[c.name]))
	}
	options = append(options, kaldiToolHelp()...)
	parser, err := kong.New(&struct{}{}, options...)
	if err != nil {
		fmt.Fprintf(stderr, "kiln: internal error: %v\n", err)
		return nil, exitFailure
	}
	parsed, err := parser.Parse(args)
	switch {
	case helped:
		return nil, 0
	case err == nil && parsed.Selected() != nil && byName[parsed.Selected().Name] != nil:
		return byName[parsed.Selected().Name], 0
	case err == nil:
		err = errors.New("no command was given")
	}
	help := "kiln --help"
	if len(args) > 0 && byName[args[0]] != nil {
		help = "kiln " + args[0] + " --help"
	}
	fmt.Fprintf(stderr, "kiln: %v\nRun %q for usage.\n", err, help)
	return nil, exitUsage
}
