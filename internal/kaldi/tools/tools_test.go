package tools

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/testing/testenv"
)

func TestFlagsFollowKaldisRules(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "in", "a [ 1 2 ]\n")
	write(t, "conf", "\ufeff# a comment\r\n\r\n  --scale=3  # another\r\n--change_dim=1")
	for command, want := range map[string]string{
		"--scale=2":                  "a [ 2 4 ]",
		"--CHANGE_DIM=3 --binary --": "a [ 1 2 0 ]",
		"--config=conf":              "a [ 3 ]",
		"--scale=5 --config=conf":    "a [ 5 ]",
	} {
		run(t, words("copy-vector "+command+" ark:in ark,t:out")...)
		wantSame(t, command, read(t, "out"), want)
	}
	for flag, want := range map[string]string{
		"--verbose=2":        `^copy-vector --verbose=2 ark:in 'ark:a b' \nVLOG\[2\] \S+ Copying a\n`,
		"--print-args=false": `^LOG \S+ Copied 1 vectors.\n$`,
	} {
		if log := run(t, "copy-vector", flag, "ark:in", "ark:a b"); !regexp.MustCompile(want).MatchString(log) {
			t.Errorf("the log under %s is %q", flag, log)
		}
	}
}

func TestStatusesAndMessages(t *testing.T) {
	makeData(t, 9, 14)
	initialize(t, "model", around("", 12))
	initialize(t, "narrow", affine(3, 3))
	write(t, "empty", "")
	write(t, "ids", "u0000 1 1 1 1 1 1 1 1 2731\n")
	write(t, "nan", "a [ nan 0 0 ]\n")
	write(t, "negative", "u0000 -1\n")
	write(t, "counts", "[ 1 2 ]\n")
	write(t, "nnet3", "<Nnet3> \n")
	const train = "nnet-train-frmshuff --use-gpu=no --minibatch-size=4 "
	for _, c := range []struct {
		status        int
		command, want string
	}{
		{0, "nnet-forward --help", "--class-frame-counts"},
		{1, "nnet-forward model ark:feats", "Usage: nnet-forward"},
		{1, "copy-feats ark:feats ark:out --compress=true", "Usage: copy-feats"},
		{1, train + "--cross-validate ark:feats ark:hard model out", "Usage:"},
		{1, "copy-feats ark:empty ark:out", "Copied 0"},
		{255, "nnet-forward model ark:empty ark:out", "has no utterances"},
		{255, "nnet-train-perutt --utt-weights=ark:x", "--utt-weights=ark:x: this tool has no such flag"},
		{255, "nnet-copy --binary=maybe model out", `"maybe" is no bool`},
		{255, "nnet-forward --feature-transform model", "--feature-transform=VALUE"},
		{255, "nnet-forward --config=feats", "line 1"},
		{255, "nnet-forward --use-gpu=maybe model ark:feats ark:out", "--use-gpu=maybe"},
		{255, "nnet-forward --precision=fp8 model ark:feats ark:out", "fp8"},
		{255, "nnet-forward --no-softmax --apply-log model ark:feats ark:out", "only one of"},
		{255, "nnet-forward --class-frame-counts=counts model ark:feats ark:out", "2 classes, but the model has 4"},
		{
			255, "nnet-forward narrow ark:feats ark:out",
			"utterance u0000: its frames have 12 values, but narrow takes 3",
		},
		{255, "nnet-forward narrow ark:nan ark:out", "utterance a: frame 0 has NaN"},
		{255, "nnet-forward model feats ark:out", "ark:"},
		{255, "nnet-info nnet3", "nnet3 model"},
		{255, "nnet-initialize model out", "not a prototype"},
		{255, "nnet-concat model narrow out", "narrow takes 3 values a frame"},
		{255, "nnet-copy --remove-last-components=4 model out", "model has 3"},
		{255, "nnet-copy --from-parallel-component=1 model out", "names no <ParallelComponent>"},
		{255, "copy-feats --compress --compression-method=8 ark:feats ark:out", "from 1 to 7"},
		{255, "copy-feats --htk-in ark:feats ark:out", "utterance u0000"},
		{255, train + "--minibatch-size=0", "at least 1"},
		{255, train + "--minibatch-size=100 ark:feats ark:hard model out", "does not fill one batch"},
		{255, train + "--objective-function=multitask,xent,3,1 ark:feats ark:hard model out", "cover 3 outputs"},
		{255, train + "ark:feats ark:ids model out", "ali-to-pdf"},
		{255, train + "--utt-weights=ark:negative ark:feats ark:hard model out", "the weight -1"},
		{255, train + "--learn-rate=1e38 ark:feats ark:hard model out", "NaN or infinite"},
	} {
		var log bytes.Buffer
		args := words(c.command)
		if status := Run(t.Context(), args[0], args[1:], nil, io.Discard, &log); status != c.status ||
			!strings.Contains(log.String(), c.want) {
			t.Errorf("%s: the status is %d, want %d and %q:\n%s", c.command, status, c.status, c.want, &log)
		}
	}
}

func TestAFailedPipeIsNoShortEpoch(t *testing.T) {
	testenv.Program(t, "shell", "sh")
	makeData(t, 9, 14)
	initialize(t, "model", around("", 12))
	write(t, "weights", "u0000 [ 1 1 1 1 1 1 1 1 1 ]\nu0001 [ 1 1 1 1 1 1 1 1 1 1 1 1 1 1 ]\n")
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	_, err := io.WriteString(w, read(t, "hard"))
	check(t, errors.Join(err, w.Close()))
	zipped.Bytes()[zipped.Len()-8]++ // the checksum
	write(t, "damaged", zipped.String())
	for tables, want := range map[string]string{
		"'ark:cat feats; exit 3 |' ark:hard":                             "status 3",
		"ark:feats 'ark:head -1 hard; exit 3 |'":                         "status 3",
		"ark:feats 'ark:cat hard; exit 3 |'":                             "status 3",
		"ark:feats 'ark,s,cs:tail -1 hard; exit 3 |'":                    "status 3",
		"'--frame-weights=ark:cat weights; exit 3 |' ark:feats ark:hard": "status 3",
		"ark:feats 'ark:cat hard hard |'":                                "u0000",
		"ark:feats ark:damaged":                                          "checksum",
	} {
		for _, command := range []string{shuffled, perUtt, streamed} {
			var log lockedBuffer
			args := words(command + "--use-gpu=no " + tables + " model out")
			status := Run(t.Context(), args[0], args[1:], nil, io.Discard, &log)
			if _, err := os.Stat("out"); status != 255 || err == nil || !strings.Contains(log.text.String(), want) {
				t.Errorf("%v: the status is %d:\n%s", args, status, &log.text)
			}
		}
	}
}

func TestAFramesLossHasKaldisCeiling(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "model", "<Nnet> <AffineTransform> 2 1 [\n100\n-100 ] [ 0 0 ] <Softmax> 2 2 </Nnet>\n")
	write(t, "feats", "a [ 1 ]\n")
	write(t, "targets", "a [ 1 1 ]\n")
	onEachDevice(t, func(t *testing.T, d device) {
		const line = "nnet-train-frmshuff --cross-validate --minibatch-size=1 ark:feats ark:targets model"
		if log := d.run(t, words(line)...); !strings.Contains(log, "AvgLoss: 46.0517 ") {
			t.Errorf("want the loss of a probability of 1e-20:\n%s", log)
		}
	})
}

func TestTakingANestedNetwork(t *testing.T) {
	t.Chdir(t.TempDir())
	initialize(t, "a", affine(2, 3))
	initialize(t, "b", affine(4, 1))
	initialize(t, "model",
		line("Tanh", 6, 6, "")+line("ParallelComponent", 6, 4, "<NestedNnetFilename> a b </NestedNnetFilename>"))
	for path, want := range map[string]string{"1": "a", "2:2": "b"} {
		run(t, "nnet-copy", "--from-parallel-component="+path, "model", "out")
		if read(t, "out") != read(t, want) {
			t.Errorf("%s is not %s", path, want)
		}
	}
}

func TestTheSeedDecidesShufflingAndDropout(t *testing.T) {
	makeData(t, 30, 14, 25)
	initialize(t, "plain", around("", 12))
	initialize(t, "drop", line("Dropout", 12, 12, ""))
	run(t, "nnet-concat", "drop", "plain", "dropping")
	const train = "nnet-train-frmshuff --use-gpu=no --minibatch-size=8 --randomizer-size=32 "
	for _, c := range [][2]string{
		{"", "plain"}, {"--randomize=false", "dropping"}, {"--randomize=false --feature-transform=drop", "plain"},
	} {
		var models []string
		for _, seed := range []string{"1", "2", "1"} {
			run(t, words(train+c[0]+" --randomizer-seed="+seed+" ark:feats ark:hard "+c[1]+" out")...)
			models = append(models, read(t, "out"))
		}
		if models[0] == models[1] || models[0] != models[2] {
			t.Errorf("%v: the seed does not decide the model", c)
		}
	}
	score := func(flags, model string) string {
		return lossLines(run(t, words(train+"--cross-validate "+flags+" ark:feats ark:hard "+model)...))
	}
	wantSame(t, "the score with dropout", score("--feature-transform=drop", "dropping"), score("", "plain"))
}

func TestEachEpochDropsOtherValues(t *testing.T) {
	makeData(t, 30)
	initialize(t, "drop", line("Dropout", 12, 12, ""))
	var losses []string
	for _, shift := range []string{"0", "1e-20"} { // two models that compute the same
		initialize(t, "model", line("AddShift", 12, 12, "<InitParam> "+shift)+around("", 12))
		losses = append(losses,
			lossLines(run(t, words(perUtt+"--use-gpu=no --feature-transform=drop ark:feats ark:hard model out")...)))
	}
	if losses[0] == losses[1] {
		t.Errorf("both gave\n%s", losses[0])
	}
}

func TestProgressIsReported(t *testing.T) {
	makeData(t, 40, 40)
	initialize(t, "model", around("", 12))
	log := run(t, words(shuffled+"--use-gpu=no --loss-report-frames=30 ark:feats ark:hard model out")...)
	if strings.Count(log, "ProgressLoss[") != 2 || !regexp.MustCompile(`progress: \[\S+ \S+ \]`).MatchString(log) {
		t.Errorf("want two reports:\n%s", log)
	}
	// train_scheduler.sh takes the fourth word of this line.
	if !regexp.MustCompile(`(?m)^\S+ \S+ AvgLoss: [\d.]+ \(Xent\),`).MatchString(log) {
		t.Errorf("the scheduler would not find the loss:\n%s", log)
	}
}

func TestForwardAnswersEachUtteranceOfAConversation(t *testing.T) {
	t.Chdir(t.TempDir())
	initialize(t, "bounded", line("Splice", 1, 1, "<BuildVector> 1 </BuildVector>"))
	initialize(t, "whole", line("SimpleSentenceAveragingComponent", 1, 1, ""))
	for model, want := range map[string]string{"bounded": "a [ 3 3 ]", "whole": "a [ 2 2 ]"} {
		stdin, ask := io.Pipe()
		answers, stdout := io.Pipe()
		status := make(chan int)
		go func() {
			code := Run(t.Context(), "nnet-forward", []string{model, "ark:-", "ark,t:-"}, stdin, stdout, io.Discard)
			_, _ = stdin.Close(), stdout.Close()
			status <- code
		}()
		r := bufio.NewReader(answers)
		for range 3 {
			_, err := io.WriteString(ask, "a [ 1\n3 ]\n")
			check(t, err)
			answer, err := r.ReadString(']')
			check(t, err)
			wantSame(t, "the answer", answer, want)
		}
		check(t, ask.Close())
		_, err := io.Copy(io.Discard, r)
		if code := <-status; code != 0 || err != nil {
			t.Errorf("the status is %d: %v", code, err)
		}
	}
}

func TestAThousandLengthsNeedFewPrograms(t *testing.T) {
	t.Chdir(t.TempDir())
	var feats, labels strings.Builder
	for i := 0; i < 1000; i++ {
		if length, key := 1+i*37%1000, string(rune(0x4e00+i)); !testing.Short() || i%20 == 0 {
			feats.WriteString(key + " [" + strings.Repeat("\n1", length) + " ]\n")
			labels.WriteString(key + strings.Repeat(" 0", length) + "\n")
		}
	}
	write(t, "feats", feats.String())
	write(t, "labels", labels.String())
	initialize(t, "splice", line("Splice", 1, 1, "<BuildVector> 2 </BuildVector>"))
	initialize(t, "model", affine(1, 2)+line("Softmax", 2, 2, ""))
	initialize(t, "whole", line("SimpleSentenceAveragingComponent", 1, 1, ""))
	const data = " --use-gpu=no --feature-transform=splice ark:feats ark:labels model out"
	for _, command := range []string{
		"nnet-forward splice ark:feats ark:out", "nnet-forward whole ark:feats ark:out",
		"nnet-train-frmshuff" + data, perUtt + data, "nnet-train-multistream --num-streams=8 --batch-size=100" + data,
	} {
		dumps := t.TempDir()
		t.Setenv("KILN_DUMP", dumps)
		run(t, words(command)...)
		programs, err := filepath.Glob(filepath.Join(dumps, "*"))
		check(t, err)
		if len(programs) < 1 || len(programs) > 10 {
			t.Errorf("%s compiled %d programs", command, len(programs))
		}
		t.Logf("%d programs: %s", len(programs), command)
	}
}

// Kaldi cannot train these, so all that can be asked is that they learn.
func TestComponentsThatKaldiCannotTrain(t *testing.T) {
	makeData(t, 20, 30)
	write(t, "half", affine(12, 2))
	for name, prototype := range map[string]string{
		"frame pooling": line("FramePoolingComponent", 12, 4,
			"<FeatureDim> 4 <CentralOffset> [ -1 ] <PoolSize> [ 3 ] <Normalize> T <LearnRateCoef> 1") + line("Softmax",
			4, 4, ""),
		"before a copy": affine(12, 6) + line("Copy", 6, 4, "<BuildVector> 6 1 1 2 </BuildVector>") + line("Softmax",
			4, 4, ""),
		"sentence average": line("SentenceAveragingComponent", 12, 14, "<NestedNnetProto> half") + line("Copy", 14, 4,
			"<BuildVector> 1:4 </BuildVector>") + line("Softmax", 4, 4, ""),
	} {
		t.Run(name, func(t *testing.T) {
			initialize(t, "start", prototype)
			onEachDevice(t, func(t *testing.T, d device) {
				d.run(t, words(perUtt+"--learn-rate=0.002 ark:feats ark:hard start end")...)
				var losses []string // of one digit before the point, so that they sort as text
				for _, model := range []string{"end", "start"} {
					log := d.run(t, words(perUtt+"--cross-validate ark:feats ark:hard "+model)...)
					losses = append(losses, regexp.MustCompile(`AvgLoss: \d\.\d+`).FindString(log))
				}
				if !slices.IsSorted(losses) || losses[0] == losses[1] || losses[0] == "" {
					t.Errorf("after and before: %q", losses)
				}
			})
		})
	}
}
