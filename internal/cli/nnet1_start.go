package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"

	"github.com/kiln/kiln"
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

// complete makes what --splice and --hidden ask for. It adds that, and the class counts, to the files that are saved
// with the model.
func (c *trainCommand) complete(ctx context.Context, out *runFolder, eng *kiln.Engine, net, transform *kaldi.Network, corpus, cv *kaldi.Corpus,
) (_, _ *kaldi.Network, err error) {
	if c.Nnet1.Splice == nil && net != nil {
		return net, transform, nil
	}
	if c.Nnet1.Splice != nil {
		if transform, err = corpus.Normalizer(ctx, *c.Nnet1.Splice); err != nil {
			return nil, nil, fmt.Errorf("--splice: %w", err)
		}
		var contents bytes.Buffer
		if err := transform.Write(&contents, eng); err != nil {
			return nil, nil, err
		}
		out.add(transformFile, contents.Bytes())
	}
	if c.Nnet1.Shared.ObjectiveFunction != "xent" {
		return net, transform, nil
	}
	counts, err := corpus.ClassCounts(ctx)
	if err == nil && net == nil {
		net, err = c.makeNetwork(ctx, out, transform, len(counts), cv)
	}
	if err != nil {
		return nil, nil, err
	}
	text := []byte(" [ ")
	for _, count := range append(counts, make([]float64, max(net.OutputDim()-len(counts), 0))...)[:net.OutputDim()] {
		text = append(strconv.AppendFloat(text, count+0.5, 'f', -1, 64), ' ') // as analyze-counts does, so that no prior is 0
	}
	out.add(countsFile, append(text, "]\n"...))
	return net, transform, nil
}

// makeNetwork gives the network an output for each class that training or cross-validation has.
func (c *trainCommand) makeNetwork(ctx context.Context, out *runFolder, transform *kaldi.Network, classes int, cv *kaldi.Corpus) (*kaldi.Network, error) {
	held, err := cv.ClassCounts(ctx)
	if err != nil {
		return nil, err
	}
	inputs := cv.Dim()
	if transform.OutputDim() > 0 {
		inputs = transform.OutputDim()
	}
	text := c.Nnet1.Hidden.prototype(inputs, max(classes, len(held)))
	out.add(prototypeFile, []byte(text))
	file, err := os.CreateTemp(c.Out, ".nnet-*.proto")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	_, err = file.WriteString(text)
	if err := errors.Join(err, file.Close()); err != nil {
		return nil, err
	}
	net, err := kaldi.ReadNetwork(ctx, file.Name(), kaldi.Seed(int(c.Seed)))
	if err != nil {
		return nil, fmt.Errorf("--hidden: %w", err)
	}
	return net, nil
}
