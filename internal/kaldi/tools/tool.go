package tools

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/kiln/kiln/internal/kaldi/kio"
)

const (
	exitUsage   = 1
	exitFailure = 255
)

// Errors that end a tool with the status 1, and need no message of their own.
var (
	errUsage   = errors.New("wrong number of arguments")
	errNothing = errors.New("there was nothing to work on")
)

type tool struct {
	summary   string
	arguments string
	// define declares the tool's flags, and returns what runs once they are set.
	define           func(f *flags) func(s *session) error
	example          string // of flags and arguments
	minArgs, maxArgs int
}

var all = map[string]tool{
	"nnet-train-frmshuff": {"Train for an epoch on shuffled frames.", trainerArguments, trainShuffled,
		"--learn-rate=0.008 scp:feats.scp ark:post.ark nnet.init nnet.1", 3, 4},
	"nnet-train-perutt": {"Train for an epoch, with an update for each utterance.", trainerArguments, trainPerUtterance,
		"--learn-rate=0.0001 scp:feats.scp ark:post.ark nnet.init nnet.1", 3, 4},
	"nnet-train-multistream": {"Train for an epoch by truncated back-propagation through time.", trainerArguments,
		trainStreams,
		"--num-streams=8 scp:feats.scp ark:post.ark lstm.init lstm.1", 3, 4},
	"nnet-forward": {"Take features through a model.", "<model> <features-rspecifier> <wspecifier>", nnetForward,
		"--feature-transform=final.feature_transform final.nnet scp:feats.scp ark:posteriors.ark", 3, 3},
	"nnet-initialize": {"Make a model from a prototype.", "<prototype> <model-out>", nnetInitialize,
		"--seed=777 nnet.proto nnet.init", 2, 2},
	"nnet-copy": {"Copy a model or a part of it, and change its form.", "<model-in> <model-out>", nnetCopy,
		"--binary=false final.nnet final.txt", 2, 2},
	"nnet-concat": {"Join models end to end.", "<model-in> <model-in>... <model-out>", nnetConcat,
		"final.feature_transform final.nnet whole.nnet", 3, math.MaxInt},
	"nnet-info": {"Describe a model's components and weights.", "<model-in>", nnetInfo,
		"final.nnet", 1, 1},
	"copy-feats": {"Copy feature matrices, and change their form.", tableOrFile, copyFeats,
		"--compress=true scp:feats.scp ark:feats.ark", 2, 2},
	"copy-vector": {"Copy vectors, and scale or resize them.", tableOrFile, copyVector,
		"ark:weights.ark ark,t:-", 2, 2},
	"copy-int-vector": {"Copy vectors of integers, such as alignments.", tableOrFile, copyIntVector,
		"ark:ali.ark ark,t:-", 2, 2},
	"copy-post": {"Copy posteriors, and scale them.", "<rspecifier> <wspecifier>", copyPost,
		"--scale=0.5 ark:post.ark ark:half.ark", 2, 2},
	"ali-to-post": {"Turn alignments into posteriors of weight 1.", "<rspecifier> <wspecifier>", aliToPost,
		"ark:ali.ark ark:post.ark", 2, 2},
	"compute-fbank-feats": {"Compute mel filterbanks of recordings.", featureArguments, computeFbank,
		"--num-mel-bins=40 scp:wav.scp ark:feats.ark", 2, 2},
	"compute-mfcc-feats": {"Compute MFCCs of recordings.", featureArguments, computeMFCC,
		"--use-energy=false scp:wav.scp ark:feats.ark", 2, 2},
	"compute-wer": {"Give the word error rate of transcripts.", "<reference-rspecifier> <hypothesis-rspecifier>",
		computeWER, "--mode=present ark:text ark:hypotheses", 2, 2},
	"cuda-gpu-available": {"Compute on a GPU, and exit with 1 if that fails.", "", gpuAvailable, "", 0, 0},
}

// Names returns the names of the tools, in order.
func Names() []string { return slices.Sorted(maps.Keys(all)) }

// Summary says in a line what a tool does. It is empty if there is none of that name.
func Summary(name string) string { return all[name].summary }

// Run runs a tool, and returns its exit status.
func Run(ctx context.Context, name string, args []string, stdin io.Reader, stdout, stderr io.Writer) (status int) {
	s := &session{ctx: ctx, name: name, stderr: stderr}
	s.env = kio.Env{
		Stdin: stdin, Stdout: stdout, Stderr: stderr, TrustFiles: true, Warn: func(m string) { s.warnf("%s", m) },
	}
	defer func() {
		if cause := recover(); cause != nil {
			s.line("ERROR", "internal error: %v", cause)
			status = exitFailure
		}
	}()
	switch err := s.run(args); {
	case err == nil:
		return 0
	case errors.Is(err, errUsage), errors.Is(err, errNothing):
		return exitUsage
	default:
		s.line("ERROR", "%v", err)
		return exitFailure
	}
}

// session is one run of a tool.
type session struct {
	ctx     context.Context
	name    string
	args    []string // those after the flags
	env     kio.Env
	verbose int

	mu     sync.Mutex
	stderr io.Writer
}

func (s *session) run(args []string) (err error) {
	t, found := all[s.name]
	if !found {
		return errors.New("there is no such tool")
	}
	f := newFlags()
	f.int(&s.verbose, "verbose", 0, "Log more, the higher it is")
	var printArgs bool
	f.bool(&printArgs, "print-args", true, "Print the command line to standard error")
	run := t.define(f)
	usage := func() {
		s.print("\n%s\nUsage: %s [options] %s\n\nOptions:\n%s\nExample:\n  %s\n\n",
			t.summary, s.name, t.arguments, f.describe(), strings.TrimSpace("kiln "+s.name+" "+t.example))
	}
	s.args, err = f.parse(args)
	if errors.Is(err, errHelp) {
		usage()
		return nil
	}
	if err != nil {
		return err
	}
	if printArgs {
		s.print("%s \n", commandLine(s.name, args))
	}
	err = errUsage
	if len(s.args) >= t.minArgs && len(s.args) <= t.maxArgs {
		err = run(s)
	}
	if errors.Is(err, errUsage) {
		usage()
	}
	return err
}

func (s *session) print(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fmt.Fprintf(s.stderr, format, args...)
}

// line writes a message behind two words, as Kaldi does: its scripts count words to find a figure.
func (s *session) line(level, format string, args ...any) {
	s.print("%s (%s[kiln]) %s\n", level, s.name, fmt.Sprintf(format, args...))
}

func (s *session) logf(format string, args ...any)  { s.line("LOG", format, args...) }
func (s *session) warnf(format string, args ...any) { s.line("WARNING", format, args...) }

// vlogf logs if --verbose is at least level.
func (s *session) vlogf(level int, format string, args ...any) {
	if s.verbose >= level {
		s.line(fmt.Sprintf("VLOG[%d]", level), format, args...)
	}
}

// commandLine quotes words so that a shell would read them back.
func commandLine(name string, args []string) string {
	special := func(r rune) bool {
		return (r < '0' || r > '9') && (r|0x20 < 'a' || r|0x20 > 'z') && !strings.ContainsRune("[]~#^_-+=:.,/", r)
	}
	for _, arg := range args {
		if arg == "" || strings.ContainsFunc(arg, special) {
			arg = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
		}
		name += " " + arg
	}
	return name
}

// figure gives a number as a C++ stream prints it.
func figure(x float64) string { return string(kio.AppendFloat(nil, x, 6)) }
