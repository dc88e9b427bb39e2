package cli

import (
	"context"
	"embed"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/internal/job/kinds"

	"github.com/alecthomas/kong"

	"github.com/kiln/kiln/internal/bench"
	"github.com/kiln/kiln/internal/kaldi/tools"
)

//go:embed completion
var completionScripts embed.FS

func init() {
	register[completionCommand]("completion", "Print a script that lets a shell complete kiln's commands and flags.")
}

type completionCommand struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"bash, zsh or fish."`
}

func (*completionCommand) Help() string {
	return `The script asks kiln each time, so it stays right after an upgrade.

Example:

  kiln completion fish > ~/.config/fish/completions/kiln.fish

For bash, put this in ~/.bashrc. For zsh, put the like in ~/.zshrc, after compinit.

  eval "$(kiln completion bash)"`
}

func (c *completionCommand) run(_ context.Context, con *job.Console) error {
	script, err := completionScripts.ReadFile("completion/kiln." + c.Shell)
	if err == nil {
		_, err = con.Stdout.Write(script)
	}
	return err
}

// completeArgument is how the scripts call a completeCommand.
const completeArgument = "__complete"

// completeCommand holds the words after "kiln", up to the cursor. It prints what the last could become, a line for
// each, with any description after a tab. If it prints nothing, the shell offers files.
type completeCommand []string

type candidate struct{ word, description string }

func (c completeCommand) run(ctx context.Context, con *job.Console) error {
	if len(c) == 0 {
		return nil
	}
	var lines strings.Builder
	last := c[len(c)-1]
	for _, found := range candidates(ctx, c[:len(c)-1], last) {
		if strings.HasPrefix(found.word, last) {
			sentence, _, _ := strings.Cut(found.description, ". ")
			lines.WriteString(strings.TrimSuffix(found.word+"\t"+strings.TrimSuffix(sentence, "."), "\t") + "\n")
		}
	}
	_, err := io.WriteString(con.Stdout, lines.String())
	return err
}

func candidates(ctx context.Context, before []string, last string) (found []candidate) {
	parser, byName := newParser(before, io.Discard, io.Discard, func() {})
	all := parser.Model.Children
	if len(before) == 0 && strings.HasPrefix(last, "-") {
		return []candidate{{"--help", "List the commands"}, {"--version", "Print kiln's version"}}
	}
	if len(before) == 0 || slices.Equal(before, []string{"help"}) {
		for _, cmd := range all {
			found = append(found, candidate{cmd.Name, cmd.Help})
		}
		return found
	}
	if tools.Summary(before[0]) != "" {
		return kaldiToolFlags(ctx, before[0], last)
	}
	node := findCommand(parser, before[0])
	if node == nil || slices.Contains(before, "--") {
		return nil
	}
	flags := slices.Concat(node.Flags, parser.Model.Flags)
	if cmd, ok := byName[node.Name].(jobCommand); ok && cmd.kindFlags().kind == nil {
		for _, kind := range cmd.kindFlags().kinds {
			flags = append(flags, cmd.kindFlags().flagsOf(kind)...)
		}
	}
	for _, flag := range flags {
		switch name := "--" + flag.Name; {
		case before[len(before)-1] == name && !flag.IsBool():
			return choices(before[0], "", flag.Value)
		case strings.HasPrefix(last, name+"="):
			return choices(before[0], name+"=", flag.Value)
		case !flag.Hidden:
			found = append(found, candidate{name, flag.Help})
		}
	}
	if arguments := node.Positional; len(arguments) > 0 && !strings.HasPrefix(last, "-") {
		return choices(before[0], "", arguments[0])
	}
	return found
}

// usualValues are for the flags and arguments that check their own values, in any command or in one.
var usualValues = map[string][]string{
	"device": {"auto", "cpu", "cuda"}, "precision": {"fp32", "tf32", "bf16"},
	"bench cases": bench.Names(),
}

func choices(command, prefix string, v *kong.Value) (found []candidate) {
	values := slices.Concat(usualValues[v.Name], usualValues[command+" "+v.Name])
	if command == "train" && v.Name == "network" {
		for _, kind := range kinds.All() {
			values = append(values, kind.About().Networks...)
		}
	}
	if v.Enum != "" {
		values = v.EnumSlice()
	}
	for _, value := range values {
		found = append(found, candidate{word: prefix + value})
	}
	return found
}

// kaldiToolFlags reads a tool's help. Its flags take their values after an equals sign.
func kaldiToolFlags(ctx context.Context, tool, last string) (found []candidate) {
	if !strings.HasPrefix(last, "-") {
		return nil
	}
	var help strings.Builder
	tools.Run(ctx, tool, []string{"--help"}, nil, &help, &help)
	for _, line := range regexp.MustCompile(`(?m)^  (--\S+) +: (.*)$`).FindAllStringSubmatch(help.String(), -1) {
		if line[1] != "--help" {
			line[1] += "="
		}
		found = append(found, candidate{line[1], line[2]})
	}
	return slices.DeleteFunc(found, func(c candidate) bool { return c.word == last })
}
