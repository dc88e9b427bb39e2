package pretrained_test

import (
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/modeltest"
	"github.com/kiln/kiln/pretrained"
)

func TestATunedModelLoadsWithItsLabels(t *testing.T) {
	eng, base, dir := enginetest.Open(t, "cpu"), modeltest.Write(t, modeltest.Encoders["distilbert"]), t.TempDir()
	examples := []pretrained.Example{{Text: "aaaa", Label: "first"}, {Text: "zzz", Label: "last"}}
	losses, err := pretrained.Tune(t.Context(), eng, base, examples, dir, pretrained.LoRA(2), pretrained.Epochs(30),
		pretrained.LearnRate(0.01), pretrained.Logger(slog.New(slog.DiscardHandler)))
	check(t, err)
	model, err := pretrained.Load(t.Context(), eng, dir)
	check(t, err)
	defer model.Close()
	labels, err := model.Classify(t.Context(), []string{"aaaa", "zzz"})
	check(t, err)
	if len(losses) != 30 || losses[29] > 0.1 || labels[0][0].Name != "first" || labels[1][0].Name != "last" {
		t.Errorf("the losses are %.3f, and the labels %v", losses, labels)
	}
	if _, err := pretrained.Tune(t.Context(), eng, base, examples, dir); !errors.Is(err, pretrained.ErrInput) {
		t.Errorf("over a model: %v", err)
	}
	_, err = pretrained.Tune(t.Context(), eng, base, append(examples, pretrained.Example{Text: "a"}), t.TempDir())
	if err == nil || !strings.HasPrefix(err.Error(), "example 3: ") {
		t.Errorf("with no label: %v", err)
	}
}
