package tools

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
)

// makeData moves to a new folder, and writes utterances of 12 values a frame there, with targets among 4 classes.
func makeData(t *testing.T, lengths ...int) {
	t.Helper()
	t.Chdir(t.TempDir())
	random, files := rand.New(rand.NewPCG(1, 2)), map[string]*strings.Builder{}
	add := func(name, format string, args ...any) {
		if files[name] == nil {
			files[name] = &strings.Builder{}
		}
		fmt.Fprintf(files[name], format, args...)
	}
	for i, length := range lengths {
		add("feats", "u%04d [", i)
		add("weights", "u%04d [", i)
		for _, name := range []string{"hard", "soft", "widening"} {
			add(name, "u%04d", i)
		}
		for range length {
			add("feats", "\n")
			for range 12 {
				add("feats", " %.3f", random.NormFloat64())
			}
			add("weights", " %v", float64(random.IntN(4))/2)
			add("hard", " [ %d 1 ]", random.IntN(4))
			add("soft", " [ %d 0.7 %d 0.3 ]", random.IntN(4), random.IntN(4))
			add("widening", " [ %d 1", random.IntN(4))
			for range i / 2 {
				add("widening", " %d %.3f", random.IntN(4), random.Float64())
			}
			add("widening", " ]")
		}
		add("feats", " ]")
		add("weights", " ]")
		for name := range files {
			add(name, "\n")
		}
	}
	for name, text := range files {
		write(t, name, text.String())
	}
}

// line is a component of a prototype.
func line(kind string, in, out int, settings string) string {
	return fmt.Sprintf("<%s> <InputDim> %d <OutputDim> %d %s\n", kind, in, out, settings)
}

func affine(in, out int) string {
	return line("AffineTransform", in, out, "<ParamStddev> 0.3 <BiasMean> 0 <BiasRange> 1")
}

// around puts trained layers before and behind components that map 12 values to a width.
func around(components string, width int) string {
	return affine(12, 12) + components + affine(width, 4) + line("Softmax", 4, 4, "")
}

func initialize(t *testing.T, name, prototype string) {
	t.Helper()
	write(t, name+".proto", prototype)
	run(t, "nnet-initialize", name+".proto", name)
}

const (
	shuffled = "nnet-train-frmshuff --randomize=false --minibatch-size=16 --randomizer-size=40 "
	perUtt   = "nnet-train-perutt "
	streamed = "nnet-train-multistream --num-streams=3 --batch-size=5 "
	clipped  = "<CellDim> 5 <ParamRange> 0.6 <CellClip> 0.6 <DiffClip> 0.01 <CellDiffClip> 0.05 <GradClip> 0.1 " +
		"<BiasLearnRateCoef> 0.5"
)

var (
	lstm      = around(line("LstmProjected", 12, 4, "<CellDim> 5 <ParamRange> 0.6"), 4)
	recurrent = around(line("RecurrentComponent", 12, 4, "<ParamScale> 0.5 <DiffClip> 0.1 <BiasLearnRateCoef> 0.5"), 4)
	blocks    = affine(12, 4) + line("BlockSoftmax", 4, 4, "<BlockDims> 2:2")
	patches   = line("ConvolutionalComponent", 12, 15,
		"<PatchDim> 2 <PatchStep> 1 <PatchStride> 6 <ParamStddev> 0.5 <MaxNorm> 0.9")
	pools = "<PoolSize> 3 <PoolStep> 1 <PoolStride> 3"
)

// TestTrainingAgreesWithKaldi covers what the stored cases leave out.
func TestTrainingAgreesWithKaldi(t *testing.T) {
	kaldiFolder(t)
	for i, c := range []struct{ name, command, targets, prototype string }{
		{"lstm", streamed, "hard", lstm},
		{"lstm-whole", perUtt, "soft", lstm},
		{
			"lstm-clipped", streamed + "--frame-weights=ark:weights", "soft",
			around(line("LstmProjected", 12, 4, clipped), 4),
		},
		{"lstm-transform", streamed + "--feature-transform=splice --l2-penalty=0.01", "hard", lstm},
		{"blstm", perUtt, "hard", around(line("BlstmProjected", 12, 6, clipped), 6)},
		{"blstm-streams", streamed, "hard", around(line("BlstmProjected", 12, 6, clipped), 6)},
		{"recurrent", perUtt, "hard", recurrent},
		{"recurrent-streams", streamed, "hard", recurrent},
		{"max-pooling", shuffled, "hard", around(patches+line("MaxPoolingComponent", 15, 9, pools), 9)},
		{"average-pooling", shuffled, "hard", around(patches+line("AveragePoolingComponent", 15, 9, pools), 9)},
		{
			"splice", perUtt + "--l1-penalty=0.01 --l2-penalty=0.01", "hard",
			around(line("Splice", 12, 24, "<BuildVector> -2 1 </BuildVector>"), 24),
		},
		{
			"softmaxes", shuffled, "hard",
			around(line("HiddenSoftmax", 12, 12, "")+line("Softmax", 12, 12, "")+line("Tanh", 12, 12, ""), 12),
		},
		{"shift-and-scale", shuffled, "hard", around(line("AddShift", 12, 12, "<InitParam> 0.1 <LearnRateCoef> 0.5")+
			line("Rescale", 12, 12, "<InitParam> 0.9 <LearnRateCoef> 2")+line("LengthNormComponent", 12, 12, ""), 12)},
		{"frozen", shuffled + "--l2-penalty=0.01", "hard",
			around(line("AffineTransform", 12, 6, "<LearnRateCoef> 0 <MaxNorm> 0.3")+
				line("LinearTransform", 6, 5, "<LearnRateCoef> 0"), 5)},
		{
			"parallel", shuffled, "hard",
			around(line("ParallelComponent", 12, 4, "<NestedNnetProto> half half </NestedNnetProto>"), 4),
		},
		{
			"multi-basis", shuffled, "hard",
			around(line("MultiBasisComponent", 12, 2, "<SelectorProto> selector <BasisProto> half"), 2),
		},
		{
			"sentence-average", perUtt, "hard",
			around(line("SimpleSentenceAveragingComponent", 12, 12, "<GradientBoost> 2 <Shrinkage> 3"), 12),
		},
		{
			"recurrent-transform", shuffled + "--feature-transform=memory --frame-weights=ark:weights", "hard",
			around("", 12),
		},
		{
			"multitask", shuffled + "--objective-function=multitask,xent,2,1.0,mse,2,0.3 --frame-weights=ark:weights",
			"soft", blocks,
		},
		{"multitask-labels", perUtt + "--objective-function=multitask,xent,2,1.0,xent,2,0.3", "hard", blocks},
		{"block-softmax", shuffled, "hard", blocks},
		{"mse-labels", shuffled + "--objective-function=mse", "hard", around("", 12)},
		{"widening-targets", shuffled + "--max-frames=25", "widening", around("", 12)},
	} {
		if testing.Short() && i%4 != 0 {
			continue
		}
		t.Run(c.name, func(t *testing.T) {
			makeData(t, 9, 14, 5, 30, 10, 4, 21, 8, 17, 6, 12, 11)
			write(t, "half", affine(6, 2)+line("Tanh", 2, 2, ""))
			write(t, "selector", affine(6, 2)+line("Softmax", 2, 2, ""))
			initialize(t, "splice", line("Splice", 12, 12, "<BuildVector> 3 </BuildVector>"))
			initialize(t, "memory", line("BlstmProjected", 12, 12, clipped))
			initialize(t, "start", c.prototype)
			args := words(c.command + " --learn-rate=0.01 --momentum=0.5 --binary=false ark:feats ark:" +
				c.targets + " start")
			want := lossLines(runKaldi(t, slices.Concat(args, []string{"theirs"})...))
			onEachDevice(t, func(t *testing.T, d device) {
				wantSame(t, "the log", lossLines(d.run(t, slices.Concat(args, []string{"ours"})...)), want)
				wantSame(t, "the model", read(t, "ours"), read(t, "theirs"))
			})
		})
	}
}

func TestForwardAgreesWithKaldiOnATrainedModel(t *testing.T) {
	kaldiFolder(t)
	for name, prototype := range map[string]string{
		"cut anywhere": around(line("Splice", 12, 36, "<BuildVector> -70 0 3 </BuildVector>"), 36),
		"whole": around(line("BlstmProjected", 12, 6, clipped)+line("SentenceAveragingComponent", 6, 8,
			"<NestedNnetProto> half"), 8),
	} {
		t.Run(name, func(t *testing.T) {
			makeData(t, append(slices.Repeat([]int{3, 40, 1, 17}, 6), 600, 2)...)
			write(t, "half", affine(6, 2))
			initialize(t, "start", prototype)
			onEachDevice(t, func(t *testing.T, d device) {
				d.run(t, words(perUtt+"--max-frames=5 ark:feats ark:hard start trained")...)
				runKaldi(t, "nnet-forward", "trained", "ark:feats", "ark,t:theirs")
				d.run(t, "nnet-forward", "trained", "ark:feats", "ark,t:ours")
				wantSame(t, "the posteriors", read(t, "ours"), read(t, "theirs"))
			})
		})
	}
}

// TestSmallToolsWriteKaldisBytes runs each line with both, in order, so that a later one may read an earlier one's
// file.
func TestSmallToolsWriteKaldisBytes(t *testing.T) {
	kaldiFolder(t)
	makeData(t, 3, 12)
	write(t, "half", affine(6, 2))
	write(t, "proto",
		line("Dropout", 12, 12, "")+line("ParallelComponent", 12, 4, "<NestedNnetProto> half half </NestedNnetProto>"))
	run(t, "nnet-initialize", "proto", "model")
	write(t, "labels", "a 1 2 3\nb\n")
	write(t, "list", "[ 1 2 3 ]\n")
	write(t, "htk", "a \x00\x00\x00\x02\x00\x01\x86\xa0\x00\x04\x00\x09\x3f\x80\x00\x00\x40\x00\x00\x00")
	write(t, "sphinx", "a \x00\x00\x00\x0d"+strings.Repeat("\x3f\x80\x00\x00", 13))
	for _, command := range []string{
		"copy-feats ark:feats ark:OUT", "copy-feats --compress ark:feats ark:OUT",
		"copy-feats --compress=true --compression_method=5 ark:feats ark:OUT",
		"copy-feats --write-num-frames=ark,t:OUT ark:feats ark:copied", "copy-feats ark:feats ark,scp:copied,OUT",
		"copy-feats --binary=false copied:6 OUT", "copy-feats --htk-in ark:htk ark:OUT",
		"copy-feats --sphinx-in ark:sphinx ark:OUT",
		"copy-vector --change_dim=5 --scale=0.3 ark:weights ark:OUT", "copy-vector list OUT",
		"copy-int-vector ark:labels ark:OUT", "copy-int-vector list OUT", "ali-to-post ark:labels ark:OUT",
		"copy-post --scale=0.3 ark:soft ark:OUT", "copy-post --scale=0 ark:soft ark,t:OUT",
		"nnet-copy --dropout-rate=0.25 --binary=false model OUT",
		"nnet-copy --remove-first-components=1 model OUT", "nnet-copy --remove-last-layers=1 model OUT",
		"nnet-copy --remove-last-components=1 model front", "nnet-concat front front model OUT",
	} {
		var results []string
		for _, runner := range []func(*testing.T, ...string) string{runKaldi, run} {
			check(t, os.RemoveAll("OUT"))
			runner(t, words(command)...)
			if strings.Contains(command, "OUT") {
				results = append(results, read(t, "OUT"))
			}
		}
		if len(slices.Compact(results)) > 1 {
			t.Errorf("%s wrote\n%q, and Kaldi's\n%q", command, results[1], results[0])
		}
	}
}
