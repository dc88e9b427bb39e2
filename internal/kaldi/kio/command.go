package kio

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"time"
)

// CommandError reports a command that could not start, or that failed.
type CommandError struct {
	Err error
	// Output is the end of what the command wrote to its standard error.
	Output string
}

func (e *CommandError) Error() string {
	if e.Output == "" {
		return fmt.Sprintf("the command failed (%v)", e.Err)
	}
	return fmt.Sprintf("the command failed (%v): %s", e.Err, e.Output)
}

func (e *CommandError) Unwrap() error { return e.Err }

// checkStages makes bash fail if any stage of a pipeline did. Unlike pipefail, it forgives
// a stage that was stopped by SIGPIPE because a later one, such as head, had read enough.
const checkStages = "\n\n" + `for s in "${PIPESTATUS[@]}"; do case $s in 0|141) ;; *) exit $s;; esac; done; exit $s`

// command is a running shell command, and our end of the pipe to it.
type command struct {
	ctx    context.Context
	cmd    *exec.Cmd
	pipe   *os.File
	stderr tail
	// release stops the context from closing the pipe.
	release func() bool
	waited  bool
	err     error
}

func shell(ctx context.Context, line string) *exec.Cmd {
	if runtime.GOOS == "windows" {
		if _, err := exec.LookPath("sh"); err != nil {
			return exec.CommandContext(ctx, "cmd", "/C", line)
		}
	} else if _, err := exec.LookPath("bash"); err == nil {
		return exec.CommandContext(ctx, "bash", "-c", line+checkStages)
	}
	return exec.CommandContext(ctx, "sh", "-c", line)
}

// startCommand runs line with a pipe to its input if we are to write, and else from its output.
func startCommand(ctx context.Context, line string, env Env, write bool) (*command, error) {
	if line == "" || strings.HasSuffix(line, "|") {
		return nil, &CommandError{Err: errors.New("a stage of the pipeline is empty")}
	}
	ours, theirs, err := os.Pipe()
	if err != nil {
		return nil, &CommandError{Err: err}
	}
	c := &command{ctx: ctx, cmd: shell(ctx, line), stderr: tail{next: env.Stderr}}
	c.cmd.WaitDelay = time.Second // Stages that outlive the shell may hold its outputs open.
	c.cmd.Stderr = &c.stderr
	if f, ok := env.Stderr.(*os.File); ok {
		c.cmd.Stderr = f
	}
	if write {
		ours, theirs = theirs, ours
		c.cmd.Stdin, c.cmd.Stdout = theirs, env.stdout()
	} else {
		c.cmd.Stdout = theirs
		if f, ok := env.stdin().(*os.File); ok {
			c.cmd.Stdin = f
		}
	}
	defer theirs.Close()
	if err := c.cmd.Start(); err != nil {
		_ = ours.Close()
		return nil, &CommandError{Err: err}
	}
	c.pipe, c.release = ours, context.AfterFunc(ctx, func() { _ = ours.Close() })
	return c, nil
}

// Read gives the command's failure in place of the end of its output.
func (c *command) Read(p []byte) (int, error) {
	if !c.waited {
		if n, err := c.pipe.Read(p); err == nil {
			return n, nil
		}
	}
	if err := c.wait(); err != nil {
		return 0, err
	}
	return 0, io.EOF
}

// Write gives the command's failure, if it has one, in place of a broken pipe.
func (c *command) Write(p []byte) (int, error) {
	n, err := c.pipe.Write(p)
	if err != nil {
		err = c.wait()
		if err == nil {
			err = &CommandError{Err: errors.New("it ended before reading all of its input")}
		}
	}
	return n, err
}

// wait closes the pipe, and returns how the command ended.
func (c *command) wait() error {
	if c.waited {
		return c.err
	}
	c.waited = true
	c.release()
	_ = c.pipe.Close()
	err := c.cmd.Wait()
	if c.ctx.Err() != nil {
		c.err = c.ctx.Err()
	} else if err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		c.err = &CommandError{err, c.stderr.lastLines()}
	}
	return c.err
}

// abandon stops a command whose output is no longer wanted. The stages of a pipeline end at their next write.
func (c *command) abandon() {
	if !c.waited {
		_ = c.cmd.Process.Kill()
		_ = c.wait()
	}
}

// tail keeps the end of what is written to it, and passes all of it on.
type tail struct {
	next io.Writer
	kept []byte
}

// tails serialises the writes of commands that share an [Env].
var tails sync.Mutex

func (t *tail) Write(p []byte) (int, error) {
	tails.Lock()
	defer tails.Unlock()
	t.kept = append(t.kept, p...)
	t.kept = t.kept[max(0, len(t.kept)-1024):]
	if t.next != nil {
		_, _ = t.next.Write(p) // A log that cannot be written is no reason to fail the command.
	}
	return len(p), nil
}

func (t *tail) lastLines() string {
	tails.Lock()
	defer tails.Unlock()
	lines := strings.FieldsFunc(string(t.kept), func(r rune) bool { return r == '\n' || r == '\r' })
	return strings.Join(lines[max(0, len(lines)-3):], "; ")
}
