package onnx_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/nn/models"
	"github.com/kiln/kiln/onnx"
)

// BenchmarkResNet50 times inference with the export that KILN_ONNX_RESNET50 names, beside kiln's own ResNet-50.
// The images are already on the device, and each run is waited for.
func BenchmarkResNet50(b *testing.B) {
	path := os.Getenv("KILN_ONNX_RESNET50")
	if path == "" {
		b.Skip("KILN_ONNX_RESNET50 names no export of a ResNet-50 with a dynamic batch")
	}
	imported, err := onnx.Load(path)
	if err != nil {
		b.Fatal(err)
	}
	native := models.NewResNet50(1000)
	for _, device := range []string{"cpu", "cuda"} {
		b.Run(device, func(b *testing.B) {
			eng := enginetest.Open(b, device)
			for _, precision := range []kiln.Precision{kiln.FP32, kiln.TF32, kiln.BF16} {
				for _, batch := range []int{1, 16, 128} {
					b.Run(fmt.Sprintf("%v/batch=%d/imported", precision, batch),
						inference(eng, imported, precision, batch))
					b.Run(fmt.Sprintf("%v/batch=%d/native", precision, batch), inference(eng, native, precision, batch))
				}
			}
		})
	}
}

func inference(eng *kiln.Engine, model nn.Layer, precision kiln.Precision, batch int) func(*testing.B) {
	return func(b *testing.B) {
		program := eng.Compile(forward(model), kiln.WithPrecision(precision))
		defer program.Close()
		images, err := eng.Upload(enginetest.Random(1, batch, 3, 224, 224))
		if err != nil {
			b.Fatal(err)
		}
		run := func() {
			if err := enginetest.Call(b, program, images)[0].Wait(b.Context()); err != nil {
				b.Fatal(err)
			}
		}
		for range 3 { // a GPU compiles in the first run, and captures in the second
			run()
		}
		for b.Loop() {
			run()
		}
	}
}
