package cli

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/kiln/kiln/internal/kaldi/extra"
	"github.com/kiln/kiln/kaldi"
)

// hiddenLayers is a flag such as 6x2048.
type hiddenLayers struct{ count, width int }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (h *hiddenLayers) UnmarshalText(text []byte) error {
	const maxCount, maxWidth = 1000, 1 << 16
	count, width, _ := strings.Cut(string(text), "x")
	h.count, _ = strconv.Atoi(count)
	h.width, _ = strconv.Atoi(width)
	if h.count < 1 || h.count > maxCount || h.width < 1 || h.width > maxWidth {
		return fmt.Errorf("%q is not up to %d layers, an x, and up to %d units, such as 6x2048", text, maxCount, maxWidth)
	}
	return nil
}

func (h hiddenLayers) String() string { return fmt.Sprintf("%dx%d", h.count, h.width) }

// MarshalText implements [encoding.TextMarshaler].
func (h hiddenLayers) MarshalText() ([]byte, error) { return []byte(h.String()), nil }

// prototype describes a sigmoid network with the starting weights of Kaldi's recipes.
func (h hiddenLayers) prototype(inputs, classes int) string {
	var text strings.Builder
	layer := func(in, out int, spread float64, settings, activation string) {
		deviation := spread * 3.5 * math.Sqrt(2/float64(in+out))
		fmt.Fprintf(&text, "<AffineTransform> <InputDim> %d <OutputDim> %d <ParamStddev> %f %s\n", in, out, deviation, settings)
		fmt.Fprintf(&text, "<%s> <InputDim> %d <OutputDim> %d\n", activation, out, out)
	}
	const biases = "<BiasMean> -2 <BiasRange> 4"
	layer(inputs, h.width, math.Sqrt(1.0/12), biases, "Sigmoid") // inputs vary more than sigmoids do
	for range h.count - 1 {
		layer(h.width, h.width, 1, biases, "Sigmoid")
	}
	layer(h.width, classes, 1, "<BiasMean> 0 <BiasRange> 0 <BiasLearnRateCoef> 0.1", "Softmax")
	return text.String()
}

// madeFiles are the contents, by name, of the files that are saved with the model. One that is nil must not be there.
type madeFiles map[string][]byte

// complete makes what --splice and --hidden ask for, and the files that are saved with the model.
func (c *trainCommand) complete(ctx context.Context, con *console, in *nnet1Inputs) (err error) {
	in.made = madeFiles{transformFile: nil, countsFile: nil}
	if c.Nnet1.Splice != nil {
		if in.transform, err = in.corpus.Normalizer(ctx, *c.Nnet1.Splice); err != nil {
			return fmt.Errorf("--splice: %w", err)
		}
	}
	if in.transform != nil {
		var contents bytes.Buffer
		if err := extra.WriteAsRead(&contents, in.transform); err != nil {
			return err
		}
		in.made[transformFile] = contents.Bytes()
	}
	if c.Nnet1.Shared.ObjectiveFunction != "xent" {
		return nil
	}
	counts, err := in.corpus.ClassCounts(ctx)
	if err == nil {
		doubtClasses(con, c.TrainTargets, counts)
	}
	if err == nil && in.net == nil {
		in.net, err = c.makeNetwork(ctx, con, in, len(counts))
	}
	if err != nil {
		return err
	}
	text, classes := []byte(" [ "), in.net.OutputDim()
	for _, count := range append(counts, make([]float64, max(classes-len(counts), 0))...)[:classes] {
		text = append(strconv.AppendFloat(text, count+0.5, 'f', -1, 64), ' ') // as analyze-counts does, so that no prior is 0
	}
	in.made[countsFile] = append(text, "]\n"...)
	return nil
}

// doubtClasses warns of targets that look like transition ids, which start at 1.
func doubtClasses(con *console, table string, counts []float64) {
	if len(counts) > 0 && counts[0] == 0 {
		con.log.Warn(fmt.Sprintf("no frame of %s is of class 0; if these are transition ids, pass them through ali-to-pdf", table))
	}
}

// makeNetwork gives the network an output for each class that training or cross-validation has.
func (c *trainCommand) makeNetwork(ctx context.Context, con *console, in *nnet1Inputs, classes int) (*kaldi.Network, error) {
	held, err := in.cv.ClassCounts(ctx)
	if err != nil {
		return nil, err
	}
	if len(held) > classes { // a small set may well lack class 0
		doubtClasses(con, c.CVTargets, held)
	}
	text := c.Nnet1.Hidden.prototype(cmp.Or(in.transform.OutputDim(), in.cv.Dim()), max(classes, len(held)))
	in.made[prototypeFile] = []byte(text)
	net, err := extra.FromPrototype(ctx, "--hidden "+c.Nnet1.Hidden.String(), text, int(c.Seed))
	if err != nil {
		return nil, err
	}
	return net.(*kaldi.Network), nil
}
