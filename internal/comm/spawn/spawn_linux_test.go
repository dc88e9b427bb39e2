package spawn

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// TestMain makes the test binary the parent of two ranks when it is started as: BINARY parent SCRIPT.
func TestMain(m *testing.M) {
	if len(os.Args) != 3 || os.Args[1] != "parent" {
		os.Exit(m.Run())
	}
	fmt.Println(Run(context.Background(), 2, shell(os.Args[2]), os.Stdout, os.Stderr))
}

func shell(script string) []string { return []string{"sh", "-c", script} }

func TestRanksLearnTheirPlace(t *testing.T) {
	var out strings.Builder
	err := Run(t.Context(), 3, shell(`echo "$KILN_RANK/$KILN_SIZE,${KILN_ADDRESS%:*},${#KILN_TOKEN}"`), &out, &out)
	want := []string{"0/3,127.0.0.1,26", "1/3,127.0.0.1,26", "2/3,127.0.0.1,26"}
	if got := slices.Sorted(strings.FieldsSeq(out.String())); err != nil || !slices.Equal(got, want) {
		t.Errorf("the ranks said %q, with the error %v", got, err)
	}
	if err := Run(t.Context(), 2, []string{t.TempDir() + "/none"}, nil, nil); err == nil ||
		!strings.Contains(err.Error(), "starting rank 0") {
		t.Errorf("a missing program gave %v", err)
	}
}

// output returns a pipe that is read to its end only when every process that has it is gone.
func output(t *testing.T) (*bufio.Reader, *os.File) {
	r, w, err := os.Pipe()
	if err == nil {
		err = r.SetReadDeadline(time.Now().Add(30 * time.Second))
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = r.Close() })
	return bufio.NewReader(r), w
}

func rest(t *testing.T, r io.Reader, w *os.File) string {
	t.Helper()
	_ = w.Close()
	text, err := io.ReadAll(r)
	if err != nil {
		t.Errorf("a process is left behind: %v", err)
	}
	return string(text)
}

func TestAFailureEndsAllRanksAndTheirChildren(t *testing.T) {
	defer func(usual time.Duration) { grace = usual }(grace)
	grace = 50 * time.Millisecond
	for script, how := range map[string]string{"exit 3": "exit status 3", "kill -9 $$": "signal: killed"} {
		r, w := output(t)
		err := Run(t.Context(), 3, shell(`sleep 60 & [ $KILN_RANK = 1 ] && `+script+`; wait`), w, w)
		if fmt.Sprint(err) != "rank 1 ended with "+how {
			t.Errorf("%s gave %v", script, err)
		}
		rest(t, r, w)
	}
}

const patient = `trap 'echo INT; exit 130' INT; trap 'echo TERM; exit 143' TERM; echo ready; while :; do sleep ` +
	`0.02; done`

func awaitRanks(t *testing.T, r *bufio.Reader) {
	for range 2 {
		if line, err := r.ReadString('\n'); line != "ready\n" {
			t.Errorf("a rank said %q: %v", line, err)
		}
	}
}

func TestSignalsReachTheRanks(t *testing.T) {
	for sig, want := range map[syscall.Signal]string{
		syscall.SIGINT: "^INT\nINT\nrank . ended with exit status 130\n$", syscall.SIGKILL: "^$",
		syscall.SIGTERM: "^TERM\nTERM\nrank . ended with exit status 143\n$",
	} {
		r, w := output(t)
		parent := exec.Command(os.Args[0], "parent", patient)
		parent.Stdout = w
		if err := parent.Start(); err != nil {
			t.Fatal(err)
		}
		awaitRanks(t, r)
		if err := parent.Process.Signal(sig); err != nil {
			t.Fatal(err)
		}
		if err := parent.Wait(); sig != syscall.SIGKILL && err != nil {
			t.Errorf("after %v the parent ended with %v", sig, err)
		}
		if got := rest(t, r, w); !regexp.MustCompile(want).MatchString(got) {
			t.Errorf("after %v the ranks said %q", sig, got)
		}
	}
}

func TestAContextInterruptsTheRanks(t *testing.T) {
	r, w := output(t)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		awaitRanks(t, r)
		cancel()
	}()
	if err := Run(ctx, 2, shell(patient), w, nil); err == nil || rest(t, r, w) != "INT\nINT\n" {
		t.Errorf("the ranks were not interrupted: %v", err)
	}
}
