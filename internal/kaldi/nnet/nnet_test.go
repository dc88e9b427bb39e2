package nnet

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/kiln/kiln/internal/kaldi/kio"
	"github.com/kiln/kiln/internal/testing/testenv"
)

// everyType has each type of component, and each way to start one that needs another file.
const everyType = `<NnetProto>
<Splice> <InputDim> 2 <OutputDim> 12 <BuildVector> -4:2:0 1:2 </BuildVector> <BuildVector> 5 </BuildVector>
<AddShift> <InputDim> 12 <OutputDim> 12 <InitParam> -0.25 <LearnRateCoef> 0
<Rescale> <InputDim> 12 <OutputDim> 12 <InitParam> 2
<ConvolutionalComponent> <InputDim> 12 <OutputDim> 24 <PatchDim> 3 <PatchStep> 1 <PatchStride> 6 <MaxNorm> 3
<MaxPoolingComponent> <InputDim> 24 <OutputDim> 18 <PoolSize> 2 <PoolStep> 1 <PoolStride> 6
<AveragePoolingComponent> <InputDim> 18 <OutputDim> 12 <PoolSize> 2 <PoolStep> 1 <PoolStride> 6
<FramePoolingComponent> <InputDim> 12 <OutputDim> 4 <FeatureDim> 2 <CentralOffset> [ 0 1 ] ` +
	`<PoolSize> [ -3 2 ] <Normalize> T
<ParametricRelu> <InputDim> 4 <OutputDim> 4 <Beta> 0.25 <BetaLearnRateCoef> 1
<LstmProjected> <InputDim> 4 <OutputDim> 3 <CellDim> 2 <GradClip> 5
<BlstmProjected> <InputDim> 3 <OutputDim> 4 <CellDim> 2
<RecurrentComponent> <InputDim> 4 <OutputDim> 2 <GradClip> 1 <DiffClip> 2
<Tanh> <InputDim> 2 <OutputDim> 2
<LinearTransform> <InputDim> 2 <OutputDim> 2 <ReadMatrix> matrix
<Rbm> <InputDim> 2 <OutputDim> 2 <VisibleType> Bernoulli <HiddenType> gauss <HiddenBiasRange> 1 ` +
	`<VisibleBiasCmvnFilename> shift
<Copy> <InputDim> 2 <OutputDim> 4 <ReadVector> [ 2 1 1 2 ]
<ParallelComponent> <InputDim> 4 <OutputDim> 4 <NestedNnetProto> small </NestedNnetProto> ` +
	`<NestedNnet> shift </NestedNnet>
<MultiBasisComponent> <InputDim> 4 <OutputDim> 2 <SelectorProto> small
<SentenceAveragingComponent> <InputDim> 2 <OutputDim> 4 <NestedNnetFilename> shift
<MultiBasisComponent> <InputDim> 4 <OutputDim> 2 <SelectorFilename> shift ` +
	`<BasisFilenameVector> shift shift </BasisFilenameVector>
<SimpleSentenceAveragingComponent> <InputDim> 2 <OutputDim> 2 <OnlySumming> T
<AffineTransform> <InputDim> 2 <OutputDim> 5
<Sigmoid> <InputDim> 5 <OutputDim> 5
<Dropout> <InputDim> 5 <OutputDim> 5
<LengthNormComponent> <InputDim> 5 <OutputDim> 5
<HiddenSoftmax> <InputDim> 5 <OutputDim> 5
<BlockSoftmax> <InputDim> 5 <OutputDim> 5 <BlockDims> 2,3
<Softmax> <InputDim> 5 <OutputDim> 5
<KlHmm> <InputDim> 5 <OutputDim> 2
</NnetProto>
`

const smallPrototype = "<AffineTransform> <InputDim> 2 <OutputDim> 2\n"

func inFolder(tb testing.TB) { tb.Chdir(folder(tb)) }

// folder returns a new folder that holds everyType as "proto", and the files that prototypes here name.
func folder(tb testing.TB) string {
	dir := tb.TempDir()
	for name, contents := range map[string]string{
		"proto": everyType, "small": smallPrototype, "my net": smallPrototype, "matrix": "[ 1 2\n 3 4 ]\n",
		"shift": "<Nnet> <AddShift> 2 2 [ -0.25 -0.5 ] </Nnet>\n",
		"loop":  "<SentenceAveragingComponent> <InputDim> 2 <OutputDim> 4 <NestedNnetProto> loop",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(contents), 0o666); err != nil {
			tb.Fatal(err)
		}
	}
	return dir
}

func load(t interface{ Fatal(...any) }, contents string, seed int) *Network {
	n, _, err := LoadFrom(context.Background(), strings.NewReader(contents), seed, kio.Env{})
	if err != nil {
		t.Fatal(err)
	}
	return n
}

func TestRoundTripOfEveryType(t *testing.T) {
	inFolder(t)
	types := map[Type]bool{}
	for _, c := range load(t, everyType, 1).Components {
		types[c.Type] = true
	}
	if len(types) != 27 || len(describeKinds()) != 27 {
		t.Fatalf("the prototype has %d types, and the table %d", len(types), len(describeKinds()))
	}
	rapid.Check(t, func(t *rapid.T) {
		seed := rapid.IntRange(1, 1<<30).Draw(t, "seed")
		want := load(t, everyType, seed)
		exact := encoded(t, want, true)
		if !bytes.Equal(exact, encoded(t, load(t, everyType, seed), true)) ||
			bytes.Equal(exact, encoded(t, load(t, everyType, seed+1), true)) {
			t.Fatal("the weights do not follow the seed")
		}
		for _, binary := range []bool{true, false} {
			first := encoded(t, want, binary)
			if again := encoded(t, load(t, string(first), 0), binary); !bytes.Equal(first, again) {
				t.Fatal(cmp.Diff(string(first), string(again)))
			}
		}
	})
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	inFolder(t)
	for _, clean := range []string{everyType, smallPrototype, string(encoded(t, load(t, everyType, 1), false))} {
		var zipped bytes.Buffer
		z := gzip.NewWriter(&zipped)
		if _, err := z.Write([]byte(clean)); err != nil || z.Close() != nil {
			t.Fatal(err)
		}
		for name, saved := range map[string]string{
			"CRLF":             strings.ReplaceAll(clean, "\n", "\r\n"),
			"byte-order mark":  "\ufeff" + clean,
			"tabs":             strings.ReplaceAll(clean, " ", "\t"),
			"blank lines":      "\n \n" + strings.ReplaceAll(clean, "\n", "  \n\n"),
			"no final newline": strings.TrimSpace(clean),
			"UTF-16":           "\xff\xfe" + strings.Join(strings.Split(clean, ""), "\x00") + "\x00",
			"gzip":             zipped.String(),
		} {
			if diff := cmp.Diff(load(t, clean, 1), load(t, saved, 1)); diff != "" {
				t.Errorf("%s: %s", name, diff)
			}
		}
	}
	spaced := load(t, "<SentenceAveragingComponent> <InputDim> 2 <OutputDim> 4 <NestedNnetProto> my net", 1)
	if diff := cmp.Diff(load(t, smallPrototype, 1), spaced.Components[0].Nested[0]); diff != "" {
		t.Errorf("a path with a space: %s", diff)
	}
}

func TestOlderModels(t *testing.T) {
	n := load(t, `<affinetransform> 1 2 [ 1 2 ] [ 3 ] <Dropout> 1 1 <DropoutRetention> 0.75
		<SimpleSentenceAveragingComponent> 1 1 <OnlySumming> 0
		<LstmProjectedStreams> 1 1 <CellDim> 1 <ClipGradient> 5 [1;2;3;4] [1;2;3;4] [1 2 3 4] [1] [2] [3] [4]`, 0)
	c := n.Components
	if c[0].Type != AffineTransform || c[0].LearnRateCoef != 1 || c[1].DropoutRate != 0.25 ||
		c[3].Type != LstmProjected || c[3].GradClip != 5 {
		t.Errorf("got\n%s", encoded(t, n, false))
	}
}

const sizes = " <InputDim> 4 <OutputDim> 4 "

var badFiles = map[string]string{
	"":                                     "the file is empty",
	"hello world":                          "neither an nnet1 model nor a prototype",
	"\x00B<Nnet3> \n":                      "an nnet3 model; only nnet1",
	"<Nnet> <NumComponents> 3":             "an nnet2 model",
	"\x00B<TransitionModel> <Topology> ":   "nnet2, nnet3 or GMM",
	"input-node name=input dim=40":         "nnet3 configuration",
	"<Nnet> <Tanh> 2 2 <Relu> 2 2 </Nnet>": `after component 1 <Tanh>: nnet1 has no type of component "<Relu>"`,
	"<Nnet> <Tanh> 2 2 <Tanh> 3 3 </Nnet>": "component 2 <Tanh>: dimension mismatch: it takes 3 inputs, but " +
		"component 1 <Tanh> before it gives 2",
	"<Nnet> <Tanh> 2 2":                      "after component 1 <Tanh>: the data is cut off",
	"<Tanh> 2 3":                             "as many outputs as inputs",
	"<Tanh> -1 0":                            "impossible sizes",
	"<AddShift> 2 2 [ 1 nan ]":               "component 1 <AddShift>: value 1 of shift_data is NaN",
	"<AddShift> 2 2 [ 1 ]":                   "shift_data has the shape [1], but the component's sizes call for [2]",
	"<AddShift> 1 1 <LearnRateCoef> inf [1]": "<LearnRateCoef> is +Inf",
	"<KlHmm> 1 2 [ 1 ]":                      "the statistics are 1 x 1",
	"<Copy> 1 2 [ 3 ]":                       "column 3, but its inputs are numbered 1 to 2",
	"<Splice> 4 2 [ 0 ]":                     "1 frames of 2 values make 2 outputs",
	"<ParallelComponent> 2 2 <NestedNnetCount> 2000000000 <NestedNnet> 1 <Nnet> </Nnet>": "cut off",
	"<ParallelComponent> 2 2 <NestedNnetCount> 1 <NestedNnet> 1 " +
		"<Nnet> </Nnet> </ParallelComponent>": "nested network 1 is empty",
	strings.Repeat("<SentenceAveragingComponent> 2 1 ", 99): "nested more than 16 deep",

	"<NnetProto>\n</NnetProto>": "no components",

	"<NnetProto>\n\n<Relu>" + sizes: `line 3: nnet1 has no type of component "<Relu>"`,

	"<Tanh> <InputDim> 4": "needs an <InputDim> and an <OutputDim>",

	"<Tanh> <InputDim> 4 5 <OutputDim> 4": `<InputDim>: found "5" after its value`,

	smallPrototype + "<Tanh>" + sizes: "line 2: component 2 <Tanh>: dimension mismatch",

	"<AffineTransform>" + sizes +
		"<ParamStdev> 1": "no option <ParamStdev>; its options are <InputDim> <OutputDim> <LearnRateCoef>",

	"<AffineTransform>" + sizes + "<ParamStddev>": "<ParamStddev> has no value",

	"<AffineTransform>" + sizes + "<BiasMean> 0,5": `found "0,5" in place of a number`,

	"<AffineTransform> <InputDim> 2000000000 <OutputDim> 2000000000": "check its sizes",

	"<Splice>" + sizes + "<BuildVector> 0:2000000000": "more items than there are outputs",

	"<Splice>" + sizes + "<BuildVector> 5:-5":    "rising first:last",
	"<Dropout>" + sizes + "<DropoutRate> 1":      "under 1",
	"<BlockSoftmax>" + sizes + "<BlockDims> 2:3": "add up to its 4 outputs",

	"<LstmProjected>" + sizes: "needs a positive <CellDim>",
	"<Rbm>" + sizes:           "must be bern or gauss",
	"<LinearTransform>" + sizes + "<ReadMatrix> matrix": "matrix is 2 x 2, but",

	"<LinearTransform>" + sizes + "<ReadMatrix> cat matrix |": "commands inside files do not run",

	"<ParallelComponent>" + sizes + "<NestedNnetProto> small": "together map 2 to 2",
	"<ParallelComponent>" + sizes + "<NestedNnetProto> loop":  "nested more than 16 deep",

	"<ParallelComponent>" + sizes + "<NestedNnet> absent": "<ParallelComponent>: absent: ",

	"<MultiBasisComponent>" + sizes:                           "one of <SelectorProto>",
	"<MultiBasisComponent>" + sizes + "<SelectorProto> small": "basis 1 maps 4 to 4",

	"<ConvolutionalComponent>" + sizes + "<PatchDim> 3 <PatchStep> 1 <PatchStride> 2": "do not end at <PatchStride>",

	"<MaxPoolingComponent>" + sizes + "<PoolSize> 2 <PoolStep> 2 <PoolStride> 1":            "make 2 outputs",
	"<FramePoolingComponent>" + sizes + "<FeatureDim> 4 <CentralOffset> [0] <PoolSize> [2]": "has frames 0 to 0",
}

func TestBadFiles(t *testing.T) {
	inFolder(t)
	for contents, want := range badFiles {
		if err := os.WriteFile("bad", []byte(contents), 0o666); err != nil {
			t.Fatal(err)
		}
		_, _, err := Load(t.Context(), "bad", 1, kio.Env{})
		if err == nil || !strings.HasPrefix(err.Error(), "bad: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80q:\ngot  %.300v\nwant %s", contents, err, want)
		}
	}
	if _, err := ReadFile(t.Context(), "proto", kio.Env{}); err == nil ||
		!strings.Contains(err.Error(), "this is a prototype") {
		t.Errorf("a prototype as a model: got %v", err)
	}
}

func TestBrokenNetworkLeavesTheFile(t *testing.T) {
	path, good := filepath.Join(t.TempDir(), "final.nnet"), load(t, smallPrototype, 1)
	if err := good.WriteFile(t.Context(), path, true, kio.Env{}); err != nil {
		t.Fatal(err)
	}
	for want, damage := range map[string]func(*Network, *Component){
		"value 1 of bias is NaN": func(_ *Network, c *Component) { c.Param("bias").Data[1] = float32(math.NaN()) },
		"but 0 values":           func(_ *Network, c *Component) { c.Params[0].Data = nil },
		"no parameter linearity": func(_ *Network, c *Component) { c.Params = nil },
		"no such type":           func(_ *Network, c *Component) { c.Type = "Relu" },
		"component 2 is nil":     func(n *Network, _ *Component) { n.Components = append(n.Components, nil) },
		"nested more than":       func(n *Network, c *Component) { c.Nested = []*Network{n} },
	} {
		n := good.Clone()
		damage(n, n.Components[0])
		if err := n.WriteFile(t.Context(), path, true, kio.Env{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if diff := cmp.Diff(good, readFile(t, path)); diff != "" {
		t.Error(diff)
	}
}

func TestInfo(t *testing.T) {
	got := load(t, "<Splice> 4 2 [ -1 0 ] <AffineTransform> 1 4 <MaxNorm> 2 [ -1 -1 1 1 ] [ 3 ]", 0).Info()
	want := "num-components 2\ninput-dim 2\noutput-dim 1\nnumber-of-parameters 5e-06 millions\n" +
		"component 1 : <Splice>, input-dim 2, output-dim 4, \n  frame_offsets [ -1 0 ]\n" +
		"component 2 : <AffineTransform>, input-dim 4, output-dim 1, \n" +
		"  linearity ( min -1, max 1, mean 0, stddev 1, skewness 0, kurtosis -2 ) , lr-coef 1, max-norm 2\n" +
		"  bias ( min 3, max 3, mean 3, stddev 0, skewness -nan, kurtosis -nan ) , lr-coef 1\n"
	if got != want {
		t.Error(cmp.Diff(want, got))
	}
}

func TestAgreesWithKaldi(t *testing.T) {
	kaldi := func(tool string, args ...string) string {
		out, err := exec.CommandContext(t.Context(), testenv.Program(t, "kaldi", tool), args...).Output()
		if exit, ok := errors.AsType[*exec.ExitError](err); ok {
			t.Fatalf("%s: %s", tool, exit.Stderr)
		} else if err != nil {
			t.Fatal(err)
		}
		return string(out)
	}
	testenv.Program(t, "kaldi", "nnet-copy")
	inFolder(t)
	n := load(t, everyType, 42)
	if diff := cmp.Diff(load(t, kaldi("nnet-initialize", "--seed=42", "proto", "-"), 0), n, rounding); diff != "" {
		t.Errorf("nnet-initialize: %s", diff)
	}
	for _, binary := range []bool{false, true} {
		if err := n.WriteFile(t.Context(), "model", binary, kio.Env{}); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(kaldi("nnet-copy", "--binary="+strconv.FormatBool(binary), "model", "-"),
			string(encoded(t, n, binary))); diff != "" {
			t.Errorf("nnet-copy: %s", diff)
		}
	}
	// Kaldi sums in single precision.
	moment := regexp.MustCompile(`(mean|stddev|skewness|kurtosis) (\S+?),? `)
	type summary struct {
		Text    string
		Moments []float64
	}
	split := func(info string) (parts summary) {
		for _, match := range moment.FindAllStringSubmatch(info, -1) {
			x, _ := strconv.ParseFloat(strings.Replace(match[2], "-nan", "nan", 1), 64)
			parts.Moments = append(parts.Moments, x)
		}
		parts.Text = moment.ReplaceAllString(info, "$1 ")
		return parts
	}
	if diff := cmp.Diff(split(kaldi("nnet-info", "model")), split(n.Info()), cmpopts.EquateApprox(1e-4, 1e-4),
		cmpopts.EquateNaNs()); diff != "" {
		t.Errorf("nnet-info: %s", diff)
	}
}

// Clone returns a copy that shares no memory with n.
func (n *Network) Clone() *Network {
	clone := &Network{slices.Clone(n.Components)}
	for i, original := range n.Components {
		c := *original
		c.Offsets, c.Columns, c.BlockDims = slices.Clone(c.Offsets), slices.Clone(c.Columns), slices.Clone(c.BlockDims)
		c.Stats, c.Params, c.Nested = slices.Clone(c.Stats), slices.Clone(c.Params), slices.Clone(c.Nested)
		for j, p := range c.Params {
			c.Params[j] = Param{p.Name, slices.Clone(p.Shape), slices.Clone(p.Data)}
		}
		for j, nested := range c.Nested {
			c.Nested[j] = nested.Clone()
		}
		clone.Components[i] = &c
	}
	return clone
}
