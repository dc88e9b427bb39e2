package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"reflect"
	"syscall"

	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/internal/job/kinds"

	"github.com/alecthomas/kong"
)

const (
	exitFailure = 1
	exitUsage   = 2
)

// A command is a pointer to a struct of flags. It may also have kong's Validate method, whose error is a usage
// error, and its Help method, which gives the long description.
type command interface {
	run(ctx context.Context, con *job.Console) error
}

type registration struct {
	name, summary string
	fresh         func() command
}

var commands []registration

// register adds a subcommand, whose flags are a T.
func register[T any, P interface {
	*T
	command
}](name, summary string) {
	commands = append(commands, registration{name, summary, func() command { return P(new(T)) }})
}

// Main runs the command that the process's arguments name, and returns its exit status.
func Main() int {
	args := normalizeArgs(os.Args)
	if name, args, found := kaldiTool(args); found {
		return runKaldiTool(name, args)
	}
	if len(args) > 1 && args[1] == "train" {
		// A run outlives the reader of its log. The signal is caught, since the commands of its pipes would inherit
		// ignoring it.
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
	var err error
	if c, ok := cmd.(jobCommand); ok {
		err = c.kindFlags().refusal
	}
	if err == nil {
		err = cmd.run(ctx, job.NewConsole(stdout, stderr))
	}
	switch {
	case err == nil:
		return 0
	case errors.As(err, new(job.UsageError)):
		return usageError(stderr, err, "kiln "+args[0])
	case ctx.Err() != nil && errors.Is(err, ctx.Err()):
		fmt.Fprintln(stderr, "kiln: interrupted")
	default:
		fmt.Fprintf(stderr, "kiln: %v\n", err)
	}
	return exitFailure
}

func usageError(stderr io.Writer, err error, command string) int {
	fmt.Fprintf(stderr, "kiln: %v\nRun %q for usage.\n", err, command+" --help")
	return exitUsage
}

// newParser returns a parser for some arguments, and the commands that it fills. It calls helped after printing help.
func newParser(args []string, stdout, stderr io.Writer, helped func()) (*kong.Kong, map[string]command) {
	options := []kong.Option{
		kong.Name("kiln"), kong.Description(description),
		kong.Writers(stdout, stderr), kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
		kong.Exit(func(int) { helped() }), kong.KindMapper(reflect.String, kong.MapperFunc(verbatim)),
	}
	options = append(options, kong.Vars(helpTexts), kong.Vars(job.HelpTexts))
	for _, kind := range kinds.All() {
		options = append(options, kong.Vars(kind.About().HelpTexts))
	}
	byName := map[string]command{}
	for _, c := range commands {
		byName[c.name] = c.fresh()
		if cmd, ok := byName[c.name].(jobCommand); ok && len(args) > 0 && args[0] == c.name {
			cmd.kindFlags().choose(c.name, args[1:])
		}
		options = append(options, kong.DynamicCommand(c.name, c.summary, "", byName[c.name]))
	}
	return kong.Must(&struct{}{}, append(options, kaldiToolHelp()...)...), byName
}

// verbatim sets a string to an argument's own bytes. Kong would replace those that are not UTF-8, and so name another
// file.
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
	parser, byName := newParser(args, stdout, stderr, func() { helped = true })
	var unknown error
	if cmd, ok := byName[args[0]].(jobCommand); ok {
		node := findCommand(parser, args[0])
		unknown = cmd.kindFlags().explainUnknown(node, args[1:])
		for _, flag := range node.Flags { // the help for no kind has only the main ones
			flag.Hidden = cmd.kindFlags().kind == nil && flag.Group != nil
		}
	}
	parsed, err := parser.Parse(args)
	if err == nil {
		err = checkValues(parsed)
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
	if byName[args[0]] == nil {
		return nil, usageError(stderr, err, "kiln")
	}
	return nil, usageError(stderr, cmp.Or(unknown, err), "kiln "+args[0])
}

// findCommand returns nil if there is no such command.
func findCommand(parser *kong.Kong, name string) *kong.Node {
	for _, node := range parser.Model.Children {
		if node.Name == name {
			return node
		}
	}
	return nil
}

// checkValues holds the flags that are given to their tags min and max. It also refuses an empty value, as an unset
// shell variable leaves, for a flag that cannot do without one.
func checkValues(parsed *kong.Context) error {
	for _, step := range parsed.Path {
		if step.Flag == nil {
			continue
		}
		flag, value := step.Flag, reflect.Indirect(step.Flag.Target)
		low, _ := flag.Tag.GetFloat("min")
		high, _ := flag.Tag.GetFloat("max")
		switch {
		case value.Kind() == reflect.String && value.IsZero() && (flag.Required || flag.Default != ""):
			return fmt.Errorf("--%s must not be empty", flag.Name)
		case !flag.Tag.Has("min"):
			continue
		}
		x := value.Convert(reflect.TypeFor[float64]()).Float()
		if flag.Tag.Has("max") && !(x >= low && x <= high) {
			return fmt.Errorf("--%s must be from %v to %v", flag.Name, low, high)
		} else if x < low {
			return fmt.Errorf("--%s must be at least %v", flag.Name, low)
		}
	}
	return nil
}
