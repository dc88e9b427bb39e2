package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/internal/job/kinds"
	"github.com/kiln/kiln/internal/kaldi/tools"
	"github.com/kiln/kiln/internal/testing/repotest"
)

var (
	// kilnCall finds kiln at the start of a shell's command, or after a program that starts it.
	kilnCall = regexp.MustCompile(
		`(?m)(?:^|[|;(]|&&|\bdo )\s*(?:\w+=\S+ +)*(?:(?:mpirun|srun|ssh|go run) [^#\n]*?)?(?:[^\s=]*/)?kiln +(.*)`)
	// shellWord ends with the command, at an operator or a comment.
	shellWord = regexp.MustCompile(`^ *(?:2>|((?:'[^']*'|"[^"]*"|[^\s'"|;&<>()#])+))`)
	variable  = regexp.MustCompile(`\$\{?\w+\}?`)
)

// commandLines returns the arguments of each call of kiln in a script. A variable counts as 1.
func commandLines(script string) (lines [][]string) {
	for _, call := range kilnCall.FindAllStringSubmatch(strings.ReplaceAll(script, "\\\n", " "), -1) {
		var args []string
		rest := variable.ReplaceAllString(call[1], "1")
		for word := shellWord.FindStringSubmatch(rest); word != nil &&
			word[1] != ""; word = shellWord.FindStringSubmatch(rest) {
			args, rest = append(args, strings.NewReplacer(`'`, "", `"`, "").Replace(word[1])), rest[len(word[0]):]
		}
		lines = append(lines, args)
	}
	return lines
}

// parses says why a command line is not good. One that ends in "..." may lack flags.
func parses(t *testing.T, args []string) error {
	t.Setenv("HF_HUB_OFFLINE", "1") // so the flags choose the kind for a name on the hub
	var stderr strings.Builder
	if name, rest, found := kaldiTool(append([]string{"kiln"}, args...)); found {
		t.Chdir(t.TempDir()) // a tool parses as it runs, so it must get as far as a missing file
		if len(rest) == 0 || tools.Run(t.Context(), name, rest, nil, io.Discard, &stderr) == 0 ||
			regexp.MustCompile("no such file|cannot find the file").MatchString(stderr.String()) {
			return nil
		}
		return errors.New(stderr.String())
	}
	args = normalizeArgs(append([]string{"kiln"}, args...))[1:]
	whole := len(args) == 0 || args[len(args)-1] != "..."
	if !whole {
		args = args[:len(args)-1]
	}
	if _, status := parse(args, io.Discard, &stderr); status != 0 &&
		(whole || !strings.Contains(stderr.String(), "missing flags")) {
		return errors.New(stderr.String())
	}
	return nil
}

func call(t *testing.T, args ...string) (status int, stdout, stderr string) {
	var out, errs strings.Builder
	args = normalizeArgs(append([]string{"kiln"}, args...))
	if name, rest, found := kaldiTool(args); found {
		status = tools.Run(t.Context(), name, rest, nil, &out, &errs)
	} else {
		status = run(t.Context(), args[1:], &out, &errs)
	}
	return status, out.String(), errs.String()
}

func TestEveryCommandHasAnExample(t *testing.T) {
	names := tools.Names()
	for _, c := range commands {
		names = append(names, c.name)
	}
	for _, name := range names {
		status, stdout, stderr := call(t, "help", name)
		_, examples, _ := strings.Cut(stdout+stderr, "\nExample")
		examples = strings.Join(regexp.MustCompile(`(?m)^  .*\n`).FindAllString(examples, -1), "") // not the prose
		lines := commandLines(examples)
		if status != 0 || !slices.ContainsFunc(lines, func(args []string) bool { return args[0] == name }) {
			t.Errorf("kiln help %s exits with %d, and has the examples %q", name, status, lines)
		}
		for _, args := range lines {
			if err := parses(t, args); err != nil {
				t.Errorf("the example %q: %v", args, err)
			}
		}
	}
}

func TestTheManualsCommandsParse(t *testing.T) {
	count := 0
	for _, page := range repotest.Manual(t) {
		for _, b := range page.Blocks {
			if b.Language != "sh" {
				continue
			}
			for _, args := range commandLines(b.Code) {
				count++
				if err := parses(t, args); err != nil {
					t.Errorf("%s:%d: %q: %v", page.Path, b.Line, args, err)
				}
			}
		}
	}
	if count == 0 {
		t.Error("the manual has no commands")
	}
}

func TestCommandLines(t *testing.T) {
	got := commandLines(
		"kiln a 'b c' \\\n  --d=$X 2>log # kiln e\ncd kiln && mpirun -n 2 ./kiln f | head\ngo run ./cmd/kiln g > h\n")
	if want := `[["a" "b c" "--d=1"] ["f"] ["g"]]`; fmt.Sprintf("%q", got) != want {
		t.Errorf("got %q, want %s", got, want)
	}
	for _, bad := range [][]string{
		{"train"}, {"train", "--fast", "..."}, {"nnet-info", "--fast", "a"}, {"nnet-info", "a", "b"},
	} {
		if parses(t, bad) == nil {
			t.Errorf("%q parses", bad)
		}
	}
}

func TestUsageOfEveryCommand(t *testing.T) {
	for _, c := range commands {
		if status, stdout, stderr := call(t, c.name, "--help"); status != 0 ||
			!strings.HasPrefix(stdout, "Usage: kiln "+c.name) || stderr != "" {
			t.Errorf("kiln %s --help exits with %d, and prints %q and %q", c.name, status, stdout, stderr)
		}
		status, stdout, stderr := call(t, c.name, "--no-such-flag")
		if status != exitUsage || stdout != "" || !strings.Contains(stderr, "--no-such-flag") ||
			!strings.Contains(stderr, c.name+" --help") {
			t.Errorf("kiln %s --no-such-flag exits with %d, and prints %q and %q", c.name, status, stdout, stderr)
		}
	}
}

func TestPathsNeedNotBeUTF8(t *testing.T) {
	const name = "caf\xe9"
	cmd, _ := parse([]string{"report", "--out", name, name}, io.Discard, io.Discard)
	if c, ok := cmd.(*reportCommand); !ok || c.Out != name || len(c.Dirs) != 1 || c.Dirs[0] != name {
		t.Errorf("got %#v", cmd)
	}
}

// TestEveryCommandIsScripted makes a new command join streams.txtar, which holds all to one use of statuses and
// streams.
func TestEveryCommandIsScripted(t *testing.T) {
	script, err := os.ReadFile("testdata/streams.txtar")
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range commands {
		if !regexp.MustCompile(`(?m)^(\[.*\] )?exits [01] kiln ` + c.name + `\b`).Match(script) {
			t.Errorf("testdata/streams.txtar does not run kiln %s", c.name)
		}
	}
}

type closedWriter struct{}

func (closedWriter) Write([]byte) (int, error) { return 0, fs.ErrClosed }

func TestALostResultIsAFailure(t *testing.T) {
	for _, args := range [][]string{{"version"}, {"completion", "bash"}, {"devices"}, {"devices", "--json"}} {
		if status := run(t.Context(), args, closedWriter{}, io.Discard); status != exitFailure {
			t.Errorf("kiln %v exits with %d", args, status)
		}
	}
}

func TestVersion(t *testing.T) {
	for _, arg := range []string{"version", "--version"} {
		want := regexp.MustCompile(`^kiln (v\S+|\(devel\)) go.* ` + runtime.GOOS + "/" + runtime.GOARCH + "\n$")
		if status, stdout, stderr := call(t, arg); status != 0 || !want.MatchString(stdout) || stderr != "" {
			t.Errorf("kiln %s exits with %d, and prints %q and %q", arg, status, stdout, stderr)
		}
	}
}

func TestTrainHelpIsShortAndShowsOneKindsFlags(t *testing.T) {
	trained := slices.DeleteFunc(kinds.All(), func(kind job.Kind) bool { return kind.Flags("train") == nil })
	if _, help, _ := call(t, "train", "--help"); strings.Count(help, "\n") > 50 ||
		strings.Count(help, "    kiln train ") != len(trained) {
		t.Errorf("want at most 50 lines, with an example of each kind:\n%s", help)
	}
	for network, want := range map[string][2]string{
		"--network=cnn": {"--augment=", "--splice="}, "--network=a.proto": {"--splice=", "--augment="},
		"--hidden=1x4": {"--cv=", "--data="},
	} {
		if _, help, _ := call(t, "train", network, "--help"); !strings.Contains(help, want[0]) ||
			strings.Contains(help, want[1]) {
			t.Errorf("want %s and not %s in:\n%s", want[0], want[1], help)
		}
	}
}

func TestOtherProgramsFlagsGetASuggestion(t *testing.T) {
	for flag, want := range map[string]string{
		"--epochs": "--max-epochs?", "--lr=1": "--learn-rate?", "--minibatch-size": "--batch-size?",
		"--learning_rate": "--learn-rate?", "--resume": "run the same command again",
	} {
		for _, kind := range []string{"--network=cnn", "--hidden=1x4", "--out=run"} {
			if status, _, stderr := call(t, "train", kind, flag, "1"); status != exitUsage ||
				!strings.Contains(stderr, want) {
				t.Errorf("%s %s exits with %d, and prints %q", kind, flag, status, stderr)
			}
		}
	}
}

func TestTheKindFollowsFromTheNetwork(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, path := range []string{
		"model", "cnn/final.nnet", "run/model.safetensors", "both/final.nnet", "both/model.safetensors",
	} {
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o777),
			os.WriteFile(path, []byte("<Nnet>"), 0o666)); err != nil {
			t.Fatal(err)
		}
	}
	const images, nnet1 = "images", "nnet1 models"
	for line, want := range map[string]string{
		"train --network cnn": images, "train --network model": nnet1, "train --out x": "",
		"eval --network cnn": nnet1, "eval --network=run": images,
		"eval --network both": images, "eval --network both --targets ark:-": nnet1, "export both": "",
		"export --out model --overwrite run": images, "export --out=run model": nnet1, "export cat|": nnet1,
	} {
		var flags KindFlags
		args, got := strings.Fields(line), ""
		flags.choose(args[0], args[1:])
		if flags.kind != nil {
			got = flags.kind.About().Name
		}
		if got != want {
			t.Errorf("kiln %s is for %q, want %q", line, got, want)
		}
	}
}
