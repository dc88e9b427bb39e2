package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/internal/job/kinds"
)

// KindFlags is embedded by the commands that work on any kind of job. It holds the kind that the command line is for,
// and that kind's flags.
type KindFlags struct {
	kong.Plugins `group:"For this kind of network"`

	command string
	kinds   []job.Kind // that have the command
	kind    job.Kind   // nil if the command line does not settle it
	refusal error      // why the command cannot run
}

// jobCommand is a command that embeds [KindFlags].
type jobCommand interface{ kindFlags() *KindFlags }

func (k *KindFlags) kindFlags() *KindFlags { return k }

// How well a network fits a kind. The flags that are given, of which there are fewer, decide only among equals.
const (
	hasCompanion = 1000
	isOnHub      = 1500 // or a path that is missing, which another kind may know by its ending
	isOwnOnHub   = 1700
	isModel      = 2000
	isOwnFolder  = 2500
	isBuiltIn    = 3000
)

// choose finds the kind, by the network or else by the flags.
func (k *KindFlags) choose(command string, args []string) {
	k.command = command
	network, given := networkIn(args), flagNames(args)
	best, tied := 0, false
	all := kinds.All()
	for i, score := range fits(all, network) {
		kind, about := all[i], all[i].About()
		if command == "train" && slices.Contains(about.Networks, network) {
			score = isBuiltIn
		}
		if kind.Flags(command) == nil {
			if score >= isModel {
				k.refusal = fmt.Errorf("%s is one of the %s, which kiln %s does not take. %s",
					network, about.Name, command, about.Help[command].Text)
			}
			continue
		}
		k.kinds = append(k.kinds, kind)
		for _, flag := range k.flagsOf(kind) {
			if slices.Contains(given, flag.Name) {
				score += 2
			} else if flag.Required && score >= hasCompanion {
				score--
			}
		}
		if score > best {
			k.kind, best, tied = kind, score, false
		} else if score == best && best > 0 {
			tied = true
		}
	}
	switch {
	case len(k.kinds) == 1:
		k.kind = k.kinds[0]
	case k.refusal != nil:
	case tied && best >= hasCompanion:
		k.kind, k.refusal = nil, fmt.Errorf("%s holds models of two kinds; name one's file, or move the other away",
			network)
	case k.kind == nil && network == "":
		k.refusal = job.Usagef("missing flags: --network")
	case k.kind == nil:
		k.refusal = notAModel(command, network)
	}
	if k.kind != nil {
		k.Plugins = kong.Plugins{k.kind.Flags(command)}
	} else if command == "predict" { // so that the network is reported, and not the inputs that follow it
		k.Plugins = kong.Plugins{&struct {
			Inputs []string `arg:"" optional:"" help:"Files of images, or of texts."`
		}{}}
	}
}

// hubTimeout limits the wait for the hub to say what a model is for.
const hubTimeout = 30 * time.Second

// fits says how well a network fits each kind. It asks the hub only about a name that can be nothing else. If that
// gives no answer the flags decide, and the kind that they choose asks again and reports the cause.
func fits(all []job.Kind, network string) []int {
	scores := make([]int, len(all))
	for i, kind := range all {
		scores[i] = fit(kind, network)
	}
	if slices.Max(scores) != isOnHub {
		return scores
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, hubTimeout)
	defer cancel()
	for i, kind := range all {
		asker, asks := kind.(job.HubAsker)
		if !asks {
			continue
		}
		owns, err := asker.OwnsHubName(ctx, network)
		if err != nil {
			scores[i] = isOnHub - 1
		} else if owns {
			scores[i] = isOwnOnHub
		}
	}
	return scores
}

// fit says how well a file or a folder fits a kind.
func fit(kind job.Kind, network string) int {
	about := kind.About()
	inFolder := func(name string) bool { return name != "" && job.Exists(filepath.Join(network, name)) }
	switch {
	case network == "":
	case about.FromHub && !job.Exists(network) && kind.Recognizes(network, nil):
		return isOnHub
	case job.IsFolder(network) && kind.Recognizes(network, nil):
		return isOwnFolder
	case inFolder(about.Model) || !job.IsFolder(network) && kind.Recognizes(network, headOf(network)):
		return isModel
	case slices.ContainsFunc(about.Companions, inFolder) || filepath.Base(network) == about.Model:
		return hasCompanion
	}
	return 0
}

// headOf returns the start of a regular file, or nil. Reading a pipe would use it up.
func headOf(path string) []byte {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	head, _ := io.ReadAll(io.LimitReader(file, headSize))
	return head
}

func notAModel(command, network string) error {
	var names, files []string
	for _, kind := range kinds.All() {
		names = append(names, kind.About().Networks...)
		if kind.About().Model != "" {
			files = append(files, kind.About().Model)
		}
	}
	const choices = "the folder of a run or of a pretrained model, a model's file, or owner/name on Hugging Face's hub"
	switch prefix, name, _ := strings.Cut(network, ":"); {
	case job.IsFolder(network):
		return fmt.Errorf("%s has no %s: no run has saved a model there", network, strings.Join(files, " and no "))
	case prefix == "hf-hub" || prefix == "hf_hub":
		return fmt.Errorf("%s is how timm names a model on the hub; write only %s", network, name)
	case slices.Contains(names, network):
		return fmt.Errorf("%s has no weights until kiln train makes them; give %s", network, choices)
	case command == "train":
		return fmt.Errorf("%s is not %s, nor one of %s", network, choices, strings.Join(names, ", "))
	}
	return fmt.Errorf("%s is not %s", network, choices)
}

// networkIn returns the value of the last --network, or else the first argument that is no flag's value.
func networkIn(args []string) (network string) {
	previous := ""
	for _, arg := range args {
		isValue := strings.HasPrefix(previous, "--") && !strings.Contains(previous, "=") &&
			!slices.Contains(switches, previous)
		if value, found := strings.CutPrefix(arg, "--network="); found {
			network = value
		} else if previous == "--network" || network == "" && !isValue && !strings.HasPrefix(arg, "-") {
			network = arg
		}
		previous = arg
	}
	return network
}

// switches are the arguments that take no value, and may come before a model that is named by its position.
var switches = []string{"--overwrite", "--help", "--"}

// flagNames returns the names of the long flags among some arguments.
func flagNames(args []string) (names []string) {
	for _, arg := range args {
		if arg == "--" {
			break
		}
		if flag, isFlag := strings.CutPrefix(arg, "--"); isFlag {
			names = append(names, strings.Split(flag, "=")[0])
		}
	}
	return names
}

func (k *KindFlags) flagsOf(kind job.Kind) []*kong.Flag {
	return kong.Must(kind.Flags(k.command), kong.NoDefaultHelp(), kong.Vars(job.HelpTexts),
		kong.Vars(kind.About().HelpTexts)).Model.Flags
}

// Help describes the kind or, if there is none, gives an example of each.
func (k *KindFlags) Help() string {
	if k.kind != nil {
		help := k.kind.About().Help[k.command]
		return help.Text + "\n\nExample:\n\n  " + help.Example
	}
	text := "The kind of job follows from the network. For all the flags of a kind, add --help to a command that " +
		"names one, such as these."
	for _, kind := range k.kinds {
		about := kind.About()
		text += fmt.Sprintf("\n\nExample for %s", about.Name)
		if k.command == "train" && about.Networks != nil {
			text += " (" + strings.Join(about.Networks, ", ") + ")"
		}
		text += ":\n\n  " + about.Help[k.command].Example
	}
	return text
}

// suggestions map the flags of other programs to ours. Each applies where the command has that flag.
var suggestions = map[string]string{
	"epochs": "max-epochs", "num-epochs": "max-epochs", "max-iters": "max-epochs",
	"lr": "learn-rate", "learning-rate": "learn-rate",
	"minibatch-size": "batch-size", "batch": "batch-size", "bs": "batch-size",
	"model": "network", "output": "out", "output-dir": "out", "force": "overwrite",
	"use-gpu": "device", "gpu": "device", "feature-transform": "transform", "num-streams": "streams",
}

// explainUnknown returns a better error than kong's, if there is one, for a flag that the command does not have.
func (k *KindFlags) explainUnknown(node *kong.Node, args []string) error {
	has := func(flags []*kong.Flag, name string) bool {
		return slices.ContainsFunc(flags, func(flag *kong.Flag) bool { return flag.Name == name })
	}
	for _, name := range flagNames(args) {
		usual := strings.ReplaceAll(name, "_", "-")
		owner := slices.IndexFunc(k.kinds, func(kind job.Kind) bool { return has(k.flagsOf(kind), name) })
		switch {
		case has(node.Flags, name):
		case owner >= 0 && k.kind != nil:
			return fmt.Errorf("--%s is for %s, and does not apply to %s",
				name, k.kinds[owner].About().Name, k.kind.About().Name)
		case has(node.Flags, suggestions[usual]):
			return fmt.Errorf("unknown flag --%s, did you mean --%s?", name, suggestions[usual])
		case k.command == "train" && (strings.HasPrefix(name, "resume") || name == "continue"):
			return fmt.Errorf("there is no --%s: to continue a run, run the same command again, with the same --out",
				name)
		}
	}
	return nil
}
