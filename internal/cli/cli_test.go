package cli

import (
	"errors"
	"os"
	"os/exec"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/rogpeppe/go-internal/txtar"
)

func TestMain(m *testing.M) {
	program := func() { os.Exit(Main()) }
	// The second is for calls through a link.
	testscript.Main(m, map[string]func(){"kiln": program, "ali-to-post": program})
}

// TestScripts runs the scripts in testdata. Each starts with the files of tiny.files beside its own.
func TestScripts(t *testing.T) {
	common, err := txtar.ParseFile("testdata/tiny.files")
	if err != nil {
		t.Fatal(err)
	}
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("GORACE", "atexit_sleep_ms=0") // or every command would linger for a second
			return txtar.Write(common, env.WorkDir)
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "unhex": unhex},
	})
}

// exits STATUS PROGRAM ARG... runs a program, which must end with that status.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	status := 0
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		status = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("the exit status is %d", status)
	}
}

// unhex FILE BYTE... writes a binary file.
func unhex(ts *testscript.TestScript, _ bool, args []string) {
	var contents []byte
	for _, digits := range args[1:] {
		b, err := strconv.ParseUint(digits, 16, 8)
		ts.Check(err)
		contents = append(contents, byte(b))
	}
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), contents, 0o666))
}
