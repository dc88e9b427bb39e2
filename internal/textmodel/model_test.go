package textmodel_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/modeltest"
	"github.com/kiln/kiln/internal/textmodel"
	"github.com/kiln/kiln/nn"
)

func load(t *testing.T, eng *kiln.Engine, dir string) *textmodel.Model {
	ck, err := (&textmodel.Folder{FS: os.DirFS(dir)}).Read(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	model := textmodel.New(ck, ck.Type)
	if err := ck.Load(t.Context(), eng, kiln.Vars(model)); err != nil {
		t.Fatal(err)
	}
	return model
}

// Two sequences go through shuffled places, in a chunk and then a token at a time. Their logits must be those that the
// CPU gives with no cache.
func TestPagedCache(t *testing.T) {
	const chunk, length, capacity = 20, 24, 64
	ids := enginetest.Indexes(1, 300, 2, length)
	places := kiln.NewArray(rand.New(rand.NewPCG(1, 1)).Perm(2*capacity), 2, capacity).Cast(kiln.Int32)
	for name, config := range modeltest.Decoders {
		t.Run(name, func(t *testing.T) {
			dir, cpu := modeltest.Write(t, config), enginetest.Open(t, "cpu")
			plain := load(t, cpu, dir)
			want := enginetest.Run(t, cpu, func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
				logits := plain.Logits(plain.Hidden(textmodel.Rows{IDs: in[0]}))
				return append(logits.Slice(1, chunk, length).Split(1, length-chunk), logits.Slice(1, 0, chunk))
			}, []*kiln.Array{ids})
			enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
				for d, tolerance := range map[kiln.DType]float64{
					kiln.Float32: enginetest.TolF32, kiln.BFloat16: 2 * enginetest.TolBF16, // which is for one op
				} {
					model := load(t, eng, dir)
					model.Activations = d
					caches := model.NewCaches(2 * capacity)
					step := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
						hidden := model.Continue(in[0].Take(1, in[1]), in[1].At(0, 0).Broadcast(2), in[2], caches)
						return []kiln.Tensor{model.Logits(hidden)}
					}, kiln.Heuristic)
					first := make([]int32, chunk)
					for i := range first {
						first[i] = int32(i)
					}
					got := enginetest.Call(t, step, ids, kiln.NewArray(first), places)[0]
					enginetest.Near(t, fmt.Sprint("the chunk in ", d), got, want[length-chunk], tolerance)
					for i := range length - chunk {
						got := enginetest.Call(t, step, ids, kiln.NewArray([]int32{int32(chunk + i)}), places)[0]
						enginetest.Near(t, fmt.Sprint("token ", chunk+i, " in ", d), got, want[i], tolerance)
					}
				}
			})
		})
	}
}

// A text that is packed after another has the hidden states that it has alone, and adapters get gradients from them.
func TestPackedRowsAndAdapters(t *testing.T) {
	configs := maps.Clone(modeltest.Decoders)
	maps.Copy(configs, modeltest.Encoders)
	for name, config := range configs {
		t.Run(name, func(t *testing.T) {
			eng := enginetest.Open(t, "cpu")
			model, text := load(t, eng, modeltest.Write(t, config)), []int32{5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16}
			for path, layer := range model.Layers {
				if linear, ok := layer.(*textmodel.Linear); ok && strings.Contains(path, ".0.") {
					linear.Adapt(2, nn.Scale(2))
				}
			}
			adapters := kiln.Vars(model).Filter(func(name string, _ *kiln.Var) bool {
				return strings.HasSuffix(name, ".lora_B.weight")
			})
			rows := textmodel.NewPacking(model.Config, 20)
			rows.NewRow()
			rows.Add([]int32{30, 31, 32}, nil)
			rows.Add(text, nil)
			out := enginetest.Run(t, eng, func(g *kiln.Graph, in ...kiln.Tensor) (out []kiln.Tensor) {
				alone := model.Hidden(textmodel.Rows{IDs: in[4]})
				out = append(out, model.Hidden(textmodel.RowsOf(in)).Slice(1, 3, 3+len(text)), alone)
				g.With(func() {
					for _, gradient := range kiln.Grad(model.Hidden(textmodel.RowsOf(in)).Sin().Sum(), adapters) {
						out = append(out, gradient.Abs().Max())
					}
				}, kiln.Training())
				return out
			}, append(rows.Arrays(), kiln.NewArray(text, 1, len(text))))
			enginetest.Near(t, "the packed text", out[0], out[1], enginetest.TolF32)
			if adapters.Len() < 4 {
				t.Fatalf("there are %d adapters", adapters.Len())
			}
			for i, greatest := range out[2:] {
				if x := enginetest.Floats(t, greatest)[0]; !(x > 0) {
					t.Errorf("the greatest gradient of adapter %d is %v", i, x)
				}
			}
		})
	}
}

// Settings that are accepted must make a model, or an error of its variables, and never a panic.
func FuzzSettings(f *testing.F) {
	for _, configs := range []map[string]modeltest.Config{modeltest.Encoders, modeltest.Decoders} {
		for _, config := range configs {
			text, _ := json.Marshal(config)
			f.Add(text, []byte(`[]`), []byte(`{"eos_token_id": 3}`))
			f.Add(text, []byte(`[{"type": "sentence_transformers.models.Transformer"}, {"path": "p",
				"type": "sentence_transformers.models.Pooling"},
				{"path": "p", "type": "sentence_transformers.Dense"}]`),
				[]byte(`{"pooling_mode": "cls", "in_features": 64, "out_features": 4}`))
		}
	}
	f.Fuzz(func(t *testing.T, config, modules, other []byte) {
		folder := &textmodel.Folder{FS: fstest.MapFS{
			"config.json": {Data: config}, "modules.json": {Data: modules}, "p/config.json": {Data: other},
			"generation_config.json": {Data: other}, "config_sentence_transformers.json": {Data: other},
		}}
		ck, err := folder.ReadSettings(t.Context())
		if err != nil {
			return
		}
		vars := kiln.Vars(textmodel.New(ck, ck.Type))
		if ck.Config.Context() < 1 || vars.Err() == nil && vars.Len() == 0 {
			t.Errorf("a context of %d and %d variables were accepted", ck.Config.Context(), vars.Len())
		}
	})
}
