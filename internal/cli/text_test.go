package cli

import (
	"bufio"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/kiln/kiln/internal/testing/modeltest"
)

// TestTextScripts runs the scripts in testdata/text, each beside the folders of three random models.
func TestTextScripts(t *testing.T) {
	models := map[string]string{
		"scorer":   modeltest.Write(t, modeltest.Encoders["bert"]),
		"labeller": modeltest.Write(t, modeltest.Encoders["roberta"]),
		"writer":   modeltest.Write(t, modeltest.Decoders["llama"]),
	}
	testscript.Run(t, testscript.Params{
		Dir: filepath.Join("testdata", "text"),
		Setup: func(env *testscript.Env) error {
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			env.Setenv("HF_HUB_OFFLINE", "1")
			env.Setenv("HF_HOME", filepath.Join(env.WorkDir, "hub"))
			for name, dir := range models {
				if err := os.CopyFS(filepath.Join(env.WorkDir, name), os.DirFS(dir)); err != nil {
					return err
				}
			}
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "unhex": unhex},
	})
}

func TestServeFinishesItsRequestsOnSIGTERM(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no SIGTERM")
	}
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	cmd := exec.CommandContext(t.Context(), "kiln", "serve", "--device", "cpu", "--listen", "127.0.0.1:0",
		"--network", modeltest.Write(t, modeltest.Decoders["llama"]))
	stderr, err := cmd.StderrPipe()
	check(err)
	check(cmd.Start())
	log, address := bufio.NewReader(stderr), ""
	for found := false; !found; {
		line, err := log.ReadString('\n')
		check(err)
		address, found = strings.CutPrefix(strings.TrimSpace(line), "listening on ")
	}
	response, err := http.Post(address+"/v1/completions", "application/json",
		strings.NewReader(`{"prompt": "a secret", "max_tokens": 300, "stream": true}`))
	check(err)
	defer response.Body.Close()
	check(cmd.Process.Signal(syscall.SIGTERM))
	body, err := io.ReadAll(response.Body)
	check(err)
	logged, err := io.ReadAll(log)
	check(err)
	check(cmd.Wait())
	if !strings.Contains(string(body), `"finish_reason":"length"`) || strings.Contains(string(logged), "secret") {
		t.Errorf("the answer is %s\nand the log %s", body, logged)
	}
}
