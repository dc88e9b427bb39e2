package kaldi

import (
	"bytes"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
)

// labelsOf returns the labels of each utterance of an epoch.
func labelsOf(t *testing.T, c *Corpus, e data.Epoch) (all [][]int, err error) {
	t.Helper()
	for tuple, err := range c.Open(t.Context(), e) {
		if err != nil {
			return all, err
		}
		labels := must(kiln.Data[int](tuple[1]))(t)
		wantNear(t, "the features' shape", tuple[0].Shape(), []int{len(labels), c.Dim()})
		all = append(all, labels)
	}
	return all, nil
}

func TestCorpusIsASource(t *testing.T) {
	c := numbered(t, slices.Repeat([]int{1, 2, 3}, 20)...)
	first := must(labelsOf(t, c, data.Epoch{Shards: 2}))(t)
	second := must(labelsOf(t, c, data.Epoch{Shard: 1, Shards: 2}))(t)
	all := slices.Concat(slices.Concat(first, second)...)
	slices.Sort(all)
	if len(all) != 120 || len(slices.Compact(all)) != 120 || c.Frames() != 120 || c.Len() != 60 {
		t.Errorf("the shards hold %v", all)
	}
	wantNear(t, "the rest", must(labelsOf(t, c, data.Epoch{Shards: 2, Position: 7}))(t), first[7:])
	if next := must(labelsOf(t, c, data.Epoch{Number: 1, Shards: 2}))(t); slices.EqualFunc(first, next, slices.Equal) {
		t.Error("two epochs have the same order")
	}
}

func TestSkippingAndCutting(t *testing.T) {
	features, targets := tablesOf(t,
		"longer [ 1\n2\n3 ]\nshorter [ 1 ]\nunknown [ 1 ]\nfar [ 1 ]\nempty [ ]\n",
		"far 1 2 3\nempty 1\nshorter 7 8\nlonger 5 6\nunused 1\n")
	var log bytes.Buffer
	c := open(t, features, targets, LengthTolerance(2), Logger(slog.New(slog.NewTextHandler(&log, nil))))
	got := must(labelsOf(t, c, data.Epoch{}))(t)
	slices.SortFunc(got, slices.Compare)
	wantNear(t, "labels", got, [][]int{{5, 6}, {7}})
	for _, want := range []string{
		"utterance unknown: it has no targets", "utterance far: it has 1 frames, but 3 targets",
		"utterance empty: it is empty", "skipping 3 of 5 utterances",
	} {
		if !strings.Contains(log.String(), want) {
			t.Errorf("no warning has %q:\n%s", want, &log)
		}
	}
}

func TestBadUtterancesAreNamed(t *testing.T) {
	for _, c := range [][3]string{
		{"b [ 1 2\n3 nan ]", "b 0 0", "feats.ark, utterance b: frame 1 has NaN in column 1"},
		{"b [ -inf 2 ]", "b 0", "feats.ark, utterance b: frame 0 has -Inf in column 0"},
		{
			"b [ 1 2 3 ]", "b 0",
			"feats.ark, utterance b: its frames have 3 values, but those of the first utterance have 2",
		},
		{"b [ 1 2 ]", "b -1", "ali.ark, utterance b: frame 0 has the negative label -1"},
		{"b [ 1 2 ]", "b [ 0 0.5 1 0.5 ]", "ali.ark, utterance b: its targets are soft"},
	} {
		features, targets := tablesOf(t, "a [ 1 2 ]\n"+c[0]+"\n", "a 0\n"+c[1]+"\n")
		_, err := labelsOf(t, open(t, features, targets), data.Epoch{})
		wantError(t, err, c[2])
	}
}

func TestUnusableTables(t *testing.T) {
	for _, c := range [][3]string{
		{"", "a 0\n", "feats.ark has no utterances"},
		{"a [ 1 ]\n", "b 0\n", "no utterance that can be used: of 1 utterances, 1 with no targets in"},
	} {
		features, targets := tablesOf(t, c[0], c[1])
		_, err := OpenCorpus(t.Context(), features, targets, Logger(nil))
		wantError(t, err, c[2])
	}
	_, err := labelsOf(t, &Corpus{}, data.Epoch{})
	wantError(t, err, "not made by OpenCorpus")
}
