package tensorboard

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/kiln/kiln/internal/testing/testenv"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// write replaces the events in dir, and returns the time, step and value that TensorBoard should show for each loss.
func write(t *testing.T, dir string, losses ...float64) (points [][3]float64) {
	var steps []Step
	for i, loss := range losses {
		seconds := 1_700_000_000 + 60*int64(i)
		steps = append(steps, Step{i + 1, time.Unix(seconds, 5e8), []Scalar{{"rate", 0.5}, {"loss/cv", loss}}})
		points = append(points, [3]float64{float64(seconds) + 0.5, float64(i + 1), loss})
	}
	check(t, Replace(dir, steps))
	return points
}

func TestReplaceRemovesOnlyItsOwnFiles(t *testing.T) {
	dir := t.TempDir()
	const future, foreign = 9e15, "events.out.tfevents.1700000000.host"
	for _, name := range []string{fileName(1), fileName(future), foreign, "12", ".events"} {
		check(t, os.WriteFile(filepath.Join(dir, name), nil, 0o666))
	}
	write(t, dir, 1)
	entries, err := os.ReadDir(dir)
	check(t, err)
	var got []string
	for _, entry := range entries {
		got = append(got, entry.Name())
	}
	if want := []string{"12", foreign, fileName(future + 1)}; !slices.Equal(got, want) {
		t.Errorf("the folder has %q, want %q", got, want)
	}
}

// TestTensorBoard has each of TensorBoard's two loaders watch a run that goes back an epoch and then on.
func TestTensorBoard(t *testing.T) {
	if testing.Short() {
		t.Skip("starts TensorBoard")
	}
	program := testenv.Program(t, "tensorboard", "tensorboard")
	for name, flags := range map[string][]string{
		"default loader": {"--load_fast=true"},
		"Python loader":  {"--load_fast=false", "--reload_multifile=true"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			want := write(t, dir, 3, 2.5, 2.25)
			url := serve(t, program, append(flags, "--logdir", dir)...) +
				"data/plugin/scalars/scalars?run=.&tag=loss/cv"
			await(t, url, want)
			await(t, url, write(t, dir, 3, 2.5, 2, 1.5))
			await(t, url, write(t, dir, 4))
		})
	}
}

// serve starts TensorBoard, and returns its address.
func serve(t *testing.T, program string, args ...string) string {
	cmd := exec.Command(program, append(args, "--host", "127.0.0.1", "--port", "0", "--reload_interval", "1")...)
	cmd.Env = append(os.Environ(), "TMPDIR="+t.TempDir())
	log, err := cmd.StderrPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	address := regexp.MustCompile(`at (http://127\.0\.0\.1:\d+/)`)
	for lines := bufio.NewScanner(log); lines.Scan(); {
		if found := address.FindStringSubmatch(lines.Text()); found != nil {
			go func() { _, _ = io.Copy(io.Discard, log) }()
			return found[1]
		}
		t.Log(lines.Text())
	}
	t.Fatal("TensorBoard did not start")
	return ""
}

func await(t *testing.T, url string, want [][3]float64) {
	t.Helper()
	var last string
	for range 300 {
		reply, err := http.Get(url)
		check(t, err)
		var got [][3]float64
		err = json.NewDecoder(reply.Body).Decode(&got)
		check(t, reply.Body.Close())
		if err == nil && slices.Equal(got, want) {
			return
		}
		last = fmt.Sprint(reply.Status, got)
		time.Sleep(100 * time.Millisecond)
	}
	t.Fatalf("TensorBoard shows %s, want %v", last, want)
}
