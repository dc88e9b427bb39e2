package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"reflect"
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
	args := respell(os.Args)
	if name, args, found := kaldiTool(args); found {
		return runKaldiTool(name, args)
	}
	if len(args) > 1 && args[1] == "train" {
		// A run outlives the reader of its log. The signal is caught, since the commands of its pipes would inherit ignoring it.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)
	return run(ctx, args[1:], os.Stdout, os.Stderr)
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

// newParser returns a parser of every command, and the commands that it fills. It calls helped after printing help.
func newParser(stdout, stderr io.Writer, helped func()) (*kong.Kong, map[string]command) {
	options := []kong.Option{
		kong.Name("kiln"), kong.Description(description),
		kong.Writers(stdout, stderr), kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
		kong.Exit(func(int) { helped() }), kong.KindMapper(reflect.String, kong.MapperFunc(verbatim)),
	}
	byName := map[string]command{}
	for _, c := range commands {
		byName[c.name] = c.fresh()
		options = append(options, kong.DynamicCommand(c.name, c.summary, "", byName[c.name]))
	}
	return kong.Must(&struct{}{}, append(options, kaldiToolHelp()...)...), byName
}

// verbatim sets a string to an argument's own bytes. Kong would replace those that are not UTF-8, and so name another file.
func verbatim(ctx *kong.DecodeContext, target reflect.Value) error {
	token, err := ctx.Scan.PopValue("string")
	if err == nil {
		target.SetString(token.String())
	}
	return err
}

// parse returns the command to run or, after help or a usage error, nil and the exit status.
func parse(args []string, stdout, stderr io.Writer) (command, int) {
	if len(args) == 0 {
		parse([]string{"--help"}, stderr, stderr)
		return nil, exitUsage
	}
	if args[0] == completeArgument {
		return completeCommand(args[1:]), 0
	}
	helped := false
	parser, byName := newParser(stdout, stderr, func() { helped = true })
	parsed, err := parser.Parse(args)
	if err == nil {
		err = noEmptyFlags(parsed)
	}
	switch failed, _ := errors.AsType[*fs.PathError](err); {
	case failed != nil && failed.Op == "write": // of the help
		fmt.Fprintf(stderr, "kiln: %v\n", err)
		return nil, exitFailure
	case helped:
		return nil, 0
	case err == nil && parsed.Selected() != nil && byName[parsed.Selected().Name] != nil:
		return byName[parsed.Selected().Name], 0
	case err == nil:
		err = errors.New("no command was given")
	}
	help := "kiln --help"
	if byName[args[0]] != nil {
		help = "kiln " + args[0] + " --help"
	}
	fmt.Fprintf(stderr, "kiln: %v\nRun %q for usage.\n", err, help)
	return nil, exitUsage
}
