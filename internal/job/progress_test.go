package job

import (
	"bytes"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/train"
)

// quarterDone returns the state of a pass that has seen 25 examples with a loss of 2.
func quarterDone(t *testing.T) train.Progress {
	t.Helper()
	eng, err := kiln.Open("cpu")
	if err != nil {
		t.Fatal(err)
	}
	defer eng.Close()
	totals, err := train.Evaluate(t.Context(), eng,
		func(_ *train.Meter, in ...kiln.Tensor) kiln.Tensor { return in[0].Mean().Add(2) },
		data.Batch(data.FromArrays(kiln.NewArray(make([]float32, 25))), 25))
	if err != nil {
		t.Fatal(err)
	}
	return train.Progress{Epoch: 3, Training: true, Totals: totals}
}

func TestALogGetsALineNowAndThen(t *testing.T) {
	var log bytes.Buffer
	state := quarterDone(t)
	p := &Progress{con: NewConsole(io.Discard, &log), unit: "frames", training: 100}
	for _, state.Elapsed = range []time.Duration{time.Second, lineInterval, lineInterval + time.Second} {
		p.Show(state)
	}
	if want := "epoch  3  25%  loss 2.0000  1 frames/s  1m30s left\n"; log.String() != want {
		t.Errorf("got %q, want %q", &log, want)
	}
}

func TestATerminalGetsABar(t *testing.T) {
	state := quarterDone(t)
	synctest.Test(t, func(t *testing.T) {
		var screen bytes.Buffer
		con := NewConsole(io.Discard, &screen)
		con.terminal = true
		p := &Progress{con: con, unit: "frames", training: 100}
		state.Elapsed = time.Second
		p.Show(state)
		con.Log.Warn("meanwhile")
		time.Sleep(time.Second) // on the test's own clock
		state.Done = true
		p.Show(state)
		con.Printf("after")
		for _, want := range []string{
			"epoch  3 [==", "25%  loss 2.0000  25 frames/s  3s left", "warning: meanwhile\n", "after\n",
		} {
			if !strings.Contains(screen.String(), want) {
				t.Errorf("the screen lacks %q: %q", want, &screen)
			}
		}
	})
}

func TestAHugeLossIsShort(t *testing.T) {
	for loss, want := range map[float64]string{
		2: "2.0000", 999999: "999999.0000", 2.87517e33: "2.875e+33", -1e6: "-1e+06",
	} {
		if got := lossText(loss); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
