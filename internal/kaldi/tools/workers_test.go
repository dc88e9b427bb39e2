package tools

import (
	"io"
	"math"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

func TestWorkersShareAnEpoch(t *testing.T) {
	onEachDevice(t, func(t *testing.T, d device) {
		makeData(t, 130, 140, 125)
		initialize(t, "model", around("", 12))
		const train = "nnet-train-frmshuff --minibatch-size=4 --randomizer-size=128 "
		score := func(model string) string {
			return lossLines(d.run(t, words(train+"--cross-validate ark:feats ark:widening "+model)...))
		}
		alone := score("model")
		t.Setenv("KILN_WORKERS", "3")
		wantSame(t, "the workers' score", regexp.MustCompile(`WARNING.*\n`).ReplaceAllString(score("model"), ""), alone)

		log := d.run(t, words(train+"--learn-rate=0.02 ark:feats ark:widening model trained")...)
		// d.run takes the first line.
		if strings.Count(log, "Computing on") != 2 || !strings.Contains(log, "After 392 frames") {
			t.Errorf("the log is %s", log)
		}
		if before, after := avgLoss(t, alone), avgLoss(t, score("trained")); !(after < before) {
			t.Errorf("the loss went from %v to %v", before, after)
		}
	})
}

func avgLoss(t *testing.T, log string) float64 {
	t.Helper()
	x, err := strconv.ParseFloat(regexp.MustCompile(`AvgLoss: (\S+)`).FindStringSubmatch(log)[1], 64)
	check(t, err)
	return x
}

// At a low rate the order of the steps hardly matters, so the loss falls by as much as one worker makes it.
func TestNoWorkersStepIsLost(t *testing.T) {
	onEachDevice(t, func(t *testing.T, d device) {
		makeData(t, 130, 140, 125)
		initialize(t, "model", around("", 12))
		const train = "nnet-train-frmshuff --minibatch-size=4 --learn-rate=0.0001 "
		score := func(model string) float64 {
			return avgLoss(t, d.run(t, words(train+"--cross-validate ark:feats ark:widening "+model)...))
		}
		before := score("model")
		for _, size := range []string{"128", "1000", "4"} { // the last block is short, the only one, or one batch
			fall := func(workers string) float64 {
				d.run(t, words(train+"--randomizer-size="+size+" --num-workers="+workers+
					" ark:feats ark:widening model trained")...)
				return before - score("trained")
			}
			if one, three := fall("1"), fall("3"); !(math.Abs(three/one-1) < 0.03) {
				t.Errorf("with a buffer of %s, three workers lower the loss by %v, and one by %v", size, three, one)
			}
		}
	})
}

func TestABadNumberOfWorkersIsNamed(t *testing.T) {
	t.Setenv("KILN_WORKERS", "all")
	var log lockedBuffer
	status := Run(t.Context(), "nnet-train-frmshuff", words("ark:a ark:b c d"), nil, io.Discard, &log)
	if status != 255 || !strings.Contains(log.text.String(), `KILN_WORKERS: "all" is not a number`) {
		t.Errorf("the status is %d:\n%s", status, &log.text)
	}
}
