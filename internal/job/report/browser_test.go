package report

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/testing/testenv"
)

// browser is a tab of headless Chromium, driven through the DevTools protocol on a pair of pipes.
type browser struct {
	t       *testing.T
	in      *os.File
	out     *bufio.Reader
	session string
	calls   int
	events  []message // since the last open
}

type message struct {
	ID                    int
	Method                string
	Params, Result, Error json.RawMessage
}

type object = map[string]any

func startBrowser(t *testing.T) *browser {
	if testing.Short() {
		t.Skip("starts a browser")
	}
	cmd := exec.Command(testenv.Program(t, "chromium", "chromium-headless-shell"), "--remote-debugging-pipe",
		"--no-sandbox", // which root cannot have
		"--disable-gpu", "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND",
		"--hide-scrollbars")
	theirIn, in, err := os.Pipe()
	check(t, err)
	out, theirOut, err := os.Pipe()
	check(t, err)
	cmd.ExtraFiles = []*os.File{theirIn, theirOut}
	check(t, cmd.Start())
	_, _ = theirIn.Close(), theirOut.Close()
	t.Cleanup(func() {
		_ = in.Close() // which ends it
		_, _ = cmd.Wait(), out.Close()
	})

	b := &browser{t: t, in: in, out: bufio.NewReader(out)}
	var tab struct{ TargetID, SessionID string }
	b.call("Target.createTarget", object{"url": "about:blank"}, &tab)
	b.call("Target.attachToTarget", object{"targetId": tab.TargetID, "flatten": true}, &tab)
	b.session = tab.SessionID
	for _, domain := range []string{"Page", "Network", "Runtime", "Log"} {
		b.call(domain+".enable", object{}, nil)
	}
	return b
}

func (b *browser) read() message {
	text, err := b.out.ReadBytes(0)
	check(b.t, err)
	var m message
	check(b.t, json.Unmarshal(text[:len(text)-1], &m))
	b.events = append(b.events, m)
	if m.Method == "Page.javascriptDialogOpening" {
		b.t.Fatalf("the page opened a dialog: %s", m.Params)
	}
	return m
}

func (b *browser) call(method string, params object, result any) {
	b.t.Helper()
	b.calls++
	text, err := json.Marshal(object{"id": b.calls, "sessionId": b.session, "method": method, "params": params})
	check(b.t, err)
	_, err = b.in.Write(append(text, 0))
	check(b.t, err)
	m := b.read()
	for m.ID != b.calls {
		m = b.read()
	}
	if m.Error != nil {
		b.t.Fatalf("%s: %s", method, m.Error)
	}
	if result != nil {
		check(b.t, json.Unmarshal(m.Result, result))
	}
}

// open loads a file in a window of the given width.
func (b *browser) open(path string, width int, scheme string) {
	b.call("Emulation.setDeviceMetricsOverride",
		object{"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false}, nil)
	b.call("Emulation.setEmulatedMedia",
		object{"features": []object{{"name": "prefers-color-scheme", "value": scheme}}}, nil)
	b.events = nil
	b.call("Page.navigate", object{"url": "file://" + path}, nil)
	for len(b.seen("Page.loadEventFired")) == 0 {
		b.read()
	}
}

// seen returns the events of some kinds.
func (b *browser) seen(methods ...string) (found []string) {
	for _, m := range b.events {
		for _, method := range methods {
			if m.Method == method {
				found = append(found, string(m.Params))
			}
		}
	}
	return found
}

// eval returns the value of a JavaScript expression, in which all(selector) is an array of elements.
func eval[T any](b *browser, expression string) T {
	b.t.Helper()
	var reply struct {
		Result           struct{ Value T }
		ExceptionDetails json.RawMessage
	}
	expression = "(all => " + expression + ")(selector => [...document.querySelectorAll(selector)])"
	b.call("Runtime.evaluate", object{"expression": expression, "returnByValue": true}, &reply)
	if reply.ExceptionDetails != nil {
		b.t.Fatalf("%s: %s", expression, reply.ExceptionDetails)
	}
	return reply.Result.Value
}

// text joins that of the elements that a selector finds.
func (b *browser) text(selector string) string {
	return strings.Join(eval[[]string](b, fmt.Sprintf("all(%q).map(e => e.textContent.trim())", selector)), "|")
}

func (b *browser) screenshot() []byte {
	size := eval[[2]int](b, "[innerWidth, document.documentElement.scrollHeight]")
	var reply struct{ Data []byte }
	b.call("Page.captureScreenshot", object{
		"captureBeyondViewport": true, "clip": object{"x": 0, "y": 0, "width": size[0], "height": size[1], "scale": 1},
	}, &reply)
	return reply.Data
}
