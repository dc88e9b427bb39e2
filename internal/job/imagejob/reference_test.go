package imagejob

import (
	"encoding/json"
	"image"
	"image/color"
	"log/slog"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/format/imagefile"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/hubtest"
)

const tolerance = 1e-5

// probabilities returns a model's for the pixels that fit gives.
func probabilities(t *testing.T, dir string, fit func(imagefile.Shape) []uint8) []float64 {
	t.Helper()
	eng := enginetest.Open(t, "cpu")
	c, err := Load(t.Context(), eng, dir, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	pixels := kiln.NewArray(fit(c.shape()), 1, c.Channels, c.Height, c.Width)
	return enginetest.Floats(t, enginetest.Run(t, eng, c.Probabilities, []*kiln.Array{pixels})[0])
}

func TestAgainstTransformers(t *testing.T) {
	dir := t.TempDir()
	cmd := exec.Command(hubtest.Python(t), filepath.Join("testdata", "reference.py"), dir)
	cmd.Env = append(os.Environ(), "TRANSFORMERS_VERBOSITY=error", "HF_HUB_DISABLE_PROGRESS_BARS=1")
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	var answers map[string]map[string][]float64
	if err := json.Unmarshal(out, &answers); err != nil || len(answers) == 0 {
		t.Fatalf("%v in %q", err, out)
	}
	for model, images := range answers {
		for name, want := range images {
			got := probabilities(t, filepath.Join(dir, model), func(s imagefile.Shape) []uint8 {
				pixels, _, err := imagefile.Read(filepath.Join(dir, name), s)
				if err != nil {
					t.Fatal(err)
				}
				return pixels
			})
			for i := range want {
				if len(got) != len(want) || !(math.Abs(got[i]-want[i]) <= tolerance) {
					t.Fatalf("%s on %s: got %v, want %v", model, name, got, want)
				}
			}
		}
	}
}

// The figures are the three likeliest classes by timm 1.0.32, after its create_transform of the same image.
func TestAgainstTimm(t *testing.T) {
	m := image.NewRGBA(image.Rect(0, 0, 457, 301))
	for y := range m.Rect.Dy() {
		for x := range m.Rect.Dx() {
			m.SetRGBA(x, y, color.RGBA{uint8(x * y / 64), uint8((x/9 + y/13) % 2 * 255), uint8((x*x + y*y) / 200), 255})
		}
	}
	for repo, want := range map[string]map[int]float64{
		"timm/resnet18.a1_in1k":                          {906: 0.348771, 591: 0.035614, 549: 0.029438},
		"timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k": {646: 0.143462, 723: 0.05123, 971: 0.043158},
	} {
		dir := hubtest.Model(t, repo, func(func(string) bool) []string { return []string{"config.json", weightsFile} })
		got := probabilities(t, dir, func(s imagefile.Shape) []uint8 { return s.Fit(m) })
		for class, p := range want {
			if !(math.Abs(got[class]-p) <= tolerance) {
				t.Errorf("%s: class %d has %v, want %v", repo, class, got[class], p)
			}
		}
	}
}
