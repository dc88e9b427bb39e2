package cli

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"image"
	"image/png"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/kiln/kiln/internal/format/safetensors"
)

func TestImageScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata/images",
		Setup: func(env *testscript.Env) error {
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits": exits, "unhex": unhex, "stripes": stripes, "tinyvit": tinyViT,
		},
	})
}

// stripes DIR COUNT SIDE writes that many noisy images to each of DIR/across and DIR/down.
func stripes(ts *testscript.TestScript, _ bool, args []string) {
	count, err := strconv.Atoi(args[1])
	ts.Check(err)
	side, err := strconv.Atoi(args[2])
	ts.Check(err)
	random := rand.New(rand.NewPCG(uint64(count), uint64(side)))
	for class, period := range []int{side, 1} {
		dir := filepath.Join(ts.MkAbs(args[0]), []string{"across", "down"}[class])
		ts.Check(os.MkdirAll(dir, 0o777))
		for i := range count {
			m := image.NewGray(image.Rect(0, 0, side, side))
			for j := range m.Pix {
				m.Pix[j] = uint8(j/period%side*4/side%2*150 + random.IntN(100))
			}
			var file bytes.Buffer
			ts.Check(png.Encode(&file, m))
			ts.Check(os.WriteFile(filepath.Join(dir, fmt.Sprintf("%d.png", i)), file.Bytes(), 0o666))
		}
	}
}

// tinyvit FILE [NAME] writes random weights, as transformers names them, of a ViT of width 8 with one block and three
// classes, for images of 8 x 8 in patches of 4. NAME is that of one more tensor.
func tinyViT(ts *testscript.TestScript, _ bool, args []string) {
	random := rand.New(rand.NewPCG(1, 2))
	var tensors []safetensors.Tensor
	add := func(name string, shape ...int) {
		size := 1
		for _, length := range shape {
			size *= length
		}
		t := safetensors.Tensor{Name: name, DType: "F32", Shape: shape}
		for range size {
			t.Data = binary.LittleEndian.AppendUint32(t.Data, math.Float32bits(float32(random.NormFloat64()/2)))
		}
		tensors = append(tensors, t)
	}
	layer := func(name string, shape ...int) {
		add(name+".weight", shape...)
		add(name+".bias", shape[0])
	}
	add("vit.embeddings.cls_token", 1, 1, 8)
	add("vit.embeddings.position_embeddings", 1, 5, 8)
	layer("vit.embeddings.patch_embeddings.projection", 8, 3, 4, 4)
	for _, name := range []string{
		"attention.attention.query", "attention.attention.key", "attention.attention.value", "attention.output.dense",
		"intermediate.dense", "output.dense",
	} {
		layer("vit.encoder.layer.0."+name, 8, 8)
	}
	for _, name := range []string{"encoder.layer.0.layernorm_before", "encoder.layer.0.layernorm_after", "layernorm"} {
		layer("vit."+name, 8)
	}
	layer("classifier", 3, 8)
	for _, name := range args[1:] {
		add(name, 8)
	}
	var file bytes.Buffer
	ts.Check(safetensors.Write(&file, tensors, nil))
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), file.Bytes(), 0o666))
}
