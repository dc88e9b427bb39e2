//go:build unix

package cli

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kiln/kiln/internal/job"
)

const (
	affine = "<AffineTransform> <InputDim> %d <OutputDim> %d <ParamStddev> 0.4 <BiasMean> 0 <BiasRange> 0\n"
	tables = " --train ark:feats.ark --train-targets ark:ali.ark --cv ark:feats.ark --cv-targets ark:ali.ark"

	framesJob = "--splice 1 --hidden 1x8 --batch-size 16 --randomizer-size 64 --learn-rate 0.2 --momentum 0.5 " +
		"--l2-penalty 1e-4" + tables
	dropoutJob = "--network dropout.proto --transform noisy.proto --batch-size 16 --randomizer-size 64 " +
		"--learn-rate 0.03" + tables
	lstmJob = "--network lstm.proto --transform noisy.proto --streams 4 --truncate 5 --learn-rate 0.02 " +
		"--momentum 0.5" + tables
	imagesJob = "--network cnn --data . --batch-size 5 --augment crop,flip,erase"
)

// smallData returns a folder with 13 utterances, 30 images, and prototypes for the jobs above.
func smallData(t *testing.T) string {
	dir, random := t.TempDir(), rand.New(rand.NewPCG(1, 2))
	var feats, ali string
	for u := range 13 {
		feats, ali = feats+fmt.Sprintf("u%d [", u), ali+fmt.Sprintf("u%d", u)
		for range 8 + random.IntN(16) {
			class := random.IntN(2)
			feats, ali = feats+fmt.Sprintf("\n%.2f %.2f", float64(class)+random.NormFloat64(), random.NormFloat64()),
				ali+fmt.Sprint(" ", class)
		}
		feats, ali = feats+" ]\n", ali+"\n"
	}
	images, labels := []byte{0, 0, 8, 3, 0, 0, 0, 30, 0, 0, 0, 4, 0, 0, 0, 4}, []byte{0, 0, 8, 1, 0, 0, 0, 30}
	for i := range 30 {
		for range 16 {
			images = append(images, byte(i%2*100+random.IntN(150)))
		}
		labels = append(labels, byte(i%2))
	}
	dropout := "<Dropout> <InputDim> 6 <OutputDim> 6 <DropoutRate> 0.2\n"
	output := fmt.Sprintf(affine, 6, 2) + "<Softmax> <InputDim> 2 <OutputDim> 2\n"
	for name, contents := range map[string]string{
		"feats.ark": feats, "ali.ark": ali, "train-images-idx3-ubyte": string(images),
		"train-labels-idx1-ubyte": string(labels),
		"noisy.proto":             "<Splice> <InputDim> 2 <OutputDim> 6 <BuildVector> -1:1 </BuildVector>\n" + dropout,
		"dropout.proto":           fmt.Sprintf(affine, 6, 6) + "<Tanh> <InputDim> 6 <OutputDim> 6\n" + dropout + output,

		"lstm.proto": "<LstmProjected> <InputDim> 6 <OutputDim> 6 <CellDim> 4 <ParamRange> 0.5\n" + dropout + output,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(contents), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// process is a command that is running.
type process struct {
	*exec.Cmd
	output bytes.Buffer
	ended  chan struct{}
}

func start(t *testing.T, dir string, argv ...string) *process {
	t.Helper()
	p := &process{Cmd: exec.Command(argv[0], argv[1:]...), ended: make(chan struct{})}
	p.Dir, p.Stdout, p.Stderr, p.Env = dir, &p.output, &p.output,
		append(os.Environ(), "GORACE=atexit_sleep_ms=0", "TMPDIR="+t.TempDir())
	if err := p.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		_ = p.Wait() // its status is in ProcessState
		close(p.ended)
	}()
	t.Cleanup(func() { p.stop(syscall.SIGTERM) })
	return p
}

func (p *process) stop(signal syscall.Signal) {
	_ = p.Process.Signal(signal) // it may have ended
	<-p.ended
}

// wait fails unless the process ends with a status, and prints something that matches each pattern.
func (p *process) wait(t *testing.T, status int, patterns ...string) {
	t.Helper()
	<-p.ended
	lacks := func(pattern string) bool { return !regexp.MustCompile("(?m)" + pattern).Match(p.output.Bytes()) }
	if p.ProcessState.ExitCode() != status || slices.ContainsFunc(patterns, lacks) {
		t.Fatalf("%v: %v; want status %d, and %q in:\n%s", p.Args, p.ProcessState, status, patterns, &p.output)
	}
}

// await returns once a run has written so many more checkpoints, or has ended.
func (p *process) await(out string, more int) {
	newest := func() (number int) {
		paths, _ := filepath.Glob(filepath.Join(job.CheckpointsIn(filepath.Join(p.Dir, out)), "*.ckpt"))
		if paths != nil {
			_, _ = fmt.Sscanf(filepath.Base(slices.Max(paths)), "%d", &number)
		}
		return number
	}
	for goal := newest() + more; newest() < goal; {
		select {
		case <-p.ended:
			return
		case <-time.After(time.Millisecond):
		}
	}
}

var timing = regexp.MustCompile(`"frames_per_s":[^,]*`)

// wantSameRun compares two folders, apart from what holds clock times.
func wantSameRun(t *testing.T, dir, got, want string) {
	t.Helper()
	read := func(out string) map[string]string {
		files := map[string]string{}
		entries, _ := os.ReadDir(filepath.Join(dir, out))
		for _, e := range entries {
			if contents, err := os.ReadFile(filepath.Join(dir, out, e.Name())); err == nil &&
				!strings.HasPrefix(e.Name(), "events.") && !strings.HasPrefix(e.Name(), "report.") {
				files[e.Name()] = timing.ReplaceAllString(string(contents), "")
			}
		}
		return files
	}
	a, b := read(got), read(want)
	if len(a) != len(b) || len(b) < 2 {
		t.Errorf("%s has %d files, and %s has %d", got, len(a), want, len(b))
	}
	for name := range b {
		if a[name] != b[name] {
			t.Errorf("%s differs; the metrics are\n%swant\n%s", name, a["metrics.jsonl"], b["metrics.jsonl"])
		}
	}
}

func trainArgs(job, out string, more ...string) []string {
	return slices.Concat([]string{"kiln", "train", "--out", out, "--max-epochs", "4", "--tuning", "deterministic"},
		strings.Fields(job), more)
}
