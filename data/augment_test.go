package data_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
)

const copies, planes, height, width = 200, 2, 5, 6

// picture returns the image whose pixels have these values.
func picture(pixel func(c, y, x int) int) (pixels []uint8) {
	for i := range planes * height * width {
		pixels = append(pixels, uint8(pixel(i/(height*width), i/width%height, i%width)))
	}
	return pixels
}

// numbered gives each pixel a value of its own, and 0 outside the image.
func numbered(c, y, x int) int {
	if y < 0 || y >= height || x < 0 || x >= width {
		return 0
	}
	return 1 + (c*height+y)*width + x
}

func applying(layer nn.Layer) kiln.Step {
	return func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor { return []kiln.Tensor{layer.Forward(in[0])} }
}

// outcomes counts the images that a layer makes from many copies of one.
func outcomes(t *testing.T, eng *kiln.Engine, layer nn.Layer, mode kiln.Mode) map[string]int {
	batch := kiln.NewArray(slices.Repeat(picture(numbered), copies), copies, planes, height, width)
	out := enginetest.Run(t, eng, applying(layer), []*kiln.Array{batch}, mode)[0]
	pixels, err := kiln.Data[uint8](out)
	if err != nil || out.DType() != kiln.Uint8 || !slices.Equal(out.Shape(), batch.Shape()) {
		t.Fatalf("got %v and %v", out, err)
	}
	counts := map[string]int{}
	for image := range slices.Chunk(pixels, planes*height*width) {
		counts[string(image)]++
	}
	return counts
}

func TestCropAndFlip(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		counts := outcomes(t, eng, nn.Sequential{data.RandomCrop(1), data.RandomFlip(0.5)}, kiln.Training())
		for i := range 18 {
			dy, dx, flipped := i%3-1, i/3%3-1, i >= 9
			if counts[string(picture(func(c, y, x int) int {
				if flipped {
					x = width - 1 - x
				}
				return numbered(c, y+dy, x+dx)
			}))] == 0 {
				t.Errorf("no image was moved by %d and %d with flipped %v", dy, dx, flipped)
			}
		}
		if len(counts) != 18 {
			t.Errorf("there are %d different images, want 18", len(counts))
		}
	})
}

func TestErase(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		counts := outcomes(t, eng, data.RandomErase(0.75), kiln.Training())
		if whole := counts[string(picture(numbered))]; whole < 30 || whole > 70 || len(counts) < 50 {
			t.Errorf("%d of %d images are whole, and %d differ", whole, copies, len(counts))
		}
		for image := range counts {
			plane := []byte(image[:height*width])
			first, last := slices.Index(plane, 0), -1
			for i, pixel := range plane {
				if pixel == 0 {
					last = i
				}
			}
			if want := picture(func(c, y, x int) int {
				if y >= first/width && y <= last/width && x >= first%width && x <= last%width {
					return 0
				}
				return numbered(c, y, x)
			}); image != string(want) {
				t.Errorf("what is erased is not one rectangle: %v", []byte(image))
			}
		}
	})
}

func TestAugmentingOnlyInTraining(t *testing.T) {
	layers := nn.Sequential{data.RandomCrop(2), data.RandomFlip(1), data.RandomErase(1)}
	counts := outcomes(t, enginetest.Open(t, "cpu"), layers, kiln.Inference())
	if counts[string(picture(numbered))] != copies {
		t.Errorf("%d different images came out", len(counts))
	}
}

func TestNormalize(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		layer := data.Normalize{Mean: []float64{0.2, 1}, Deviation: []float64{0.5}}
		want := kiln.NewArray([]float32{-0.4, 0, -1.2, 0}, 1, 2, 1, 2)
		for _, in := range []*kiln.Array{
			kiln.NewArray([]uint8{0, 51, 102, 255}, 1, 2, 1, 2), kiln.NewArray([]float64{0, 0.2, 0.4, 1}, 1, 2, 1, 2),
		} {
			enginetest.Near(t, fmt.Sprint(in), enginetest.Run(t, eng, applying(layer), []*kiln.Array{in})[0], want,
				enginetest.TolF32)
		}
	})
}

func TestAugmentFailures(t *testing.T) {
	eng := enginetest.Open(t, "cpu")
	for want, layer := range map[string]nn.Layer{
		"the padding is -1":                 data.RandomCrop(-1),
		"the probability is 2":              data.RandomFlip(2),
		"Mean has 2 values, for 1 channels": data.Normalize{Mean: []float64{1, 2}},
		"must be positive":                  data.Normalize{Deviation: []float64{0}},
		"it takes images of shape":          nn.Sequential{nn.Flatten{}, data.RandomErase(1)},
	} {
		_, err := eng.Compile(applying(layer)).Run(t.Context(), kiln.NewArray([]uint8{1}, 1, 1, 1, 1))
		wantError(t, err, want)
	}
}
