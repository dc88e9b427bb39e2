package imagejob

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/format/atomicfile"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/train"
)

// spoiled is a run whose second epoch is its best, because the last bias is then set far off.
type spoiled struct {
	dir     string
	images  *data.Images
	weights map[int][]byte // by epoch
	saved   int            // the epoch that the folder is said to hold
}

// run trains until the end or an error. It calls after with each epoch, and a way to set the bias of the first class.
func (s *spoiled) run(t *testing.T, after func(epoch int, setBias func(float64) error) error) error {
	t.Helper()
	eng := enginetest.Open(t, "cpu")
	cnn, _ := Lookup("cnn")
	c, err := New(t.Context(), cnn, s.images)
	check(t, err)
	checkpoints, err := train.OpenCheckpoints(filepath.Join(s.dir, "checkpoints"), nil, train.Logger(slog.New(slog.DiscardHandler)))
	check(t, err)
	defer checkpoints.Close()
	setBias := func(x float64) error {
		return eng.Set(c.Weights().At(c.Weights().Len()-1), kiln.NewArray([]float32{float32(x), 0}))
	}
	s.saved = 0
	_, err = c.Train(t.Context(), eng, Training{
		Settings: Settings{Epochs: 5, BatchSize: 4, LearnRate: 0.001, Momentum: 0.9}, Images: s.images, Held: s.images, Dir: s.dir,
		Save:   func(weights func(io.Writer) error) error { return atomicfile.Write(WeightsPath(s.dir), weights) },
		OnSave: func(r train.Report) { s.saved = r.Epoch }, OnResume: func([]train.Report) error { return nil },
		AfterEpoch: func(r train.Report) error {
			var weights bytes.Buffer
			check(t, eng.Save(&weights, c.Weights()))
			if s.weights[r.Epoch] = weights.Bytes(); r.Epoch == 2 {
				return setBias(1000)
			}
			return after(r.Epoch, setBias)
		},
	}, train.Checkpoint(checkpoints, 0))
	return err
}

func TestTheBestEpochIsKeptUntilTheLast(t *testing.T) {
	dir := t.TempDir()
	writePictures(t, dir, 8, "dark 8 8 40", "light 8 8 200")
	images, err := data.OpenImages(t.Context(), dir)
	check(t, err)
	errStopped := errors.New("stopped")
	stop := func(epoch int, _ func(float64) error) error { return map[int]error{4: errStopped}[epoch] }
	diverge := func(epoch int, setBias func(float64) error) error {
		if epoch == 4 {
			return setBias(math.NaN())
		}
		return nil
	}
	finish := func(int, func(float64) error) error { return nil }
	type leg struct {
		after func(int, func(float64) error) error
		err   error
		kept  int
	}
	for name, legs := range map[string][]leg{
		"diverged":            {{diverge, train.ErrDiverged, 2}},
		"continued, diverged": {{stop, errStopped, 2}, {diverge, train.ErrDiverged, 2}},
		"finished":            {{finish, nil, 5}, {finish, nil, 5}},
	} {
		t.Run(name, func(t *testing.T) {
			s := &spoiled{dir: t.TempDir(), images: images, weights: map[int][]byte{}}
			for _, l := range legs {
				if err := s.run(t, l.after); !errors.Is(err, l.err) {
					t.Fatalf("got %v, want %v", err, l.err)
				}
				file, err := os.ReadFile(WeightsPath(s.dir))
				check(t, err)
				if right := slices.Equal(file, s.weights[l.kept]); s.saved != l.kept || !right {
					t.Errorf("it says that it kept epoch %d, want %d; the file has that one's weights: %v", s.saved, l.kept, right)
				}
			}
		})
	}
}
