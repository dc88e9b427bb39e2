package imagemodel

import (
	"strings"
	"testing"
	"testing/fstest"

	"github.com/kiln/kiln/internal/format/imagefile"
	"github.com/kiln/kiln/internal/textmodel"
)

func settingsOf(t *testing.T, config, processor string) (*Model, error) {
	files := fstest.MapFS{configFile: {Data: []byte(config)}, processorFile: {Data: []byte(processor)}}
	m := &Model{folder: &textmodel.Folder{Name: "m", FS: files}}
	return m, m.readSettings(t.Context())
}

func timmConfig(top, data string) string {
	return `{"architecture":"resnet34",` + top + `"pretrained_cfg":{` + data +
		`"input_size":[3,224,224],"mean":[0.5],"std":[0.5]}}`
}

func timmViT(arguments string) string {
	return strings.Replace(timmConfig(`"model_args":{`+arguments+`},`, ""), "resnet34", "vit_tiny_patch16_224", 1)
}

var refusals = [][3]string{
	{timmConfig(`"global_pool":"max",`, ""), "", `m/config.json: the global_pool "max"`},
	{timmConfig(`"model_args":{"output_stride":8},`, ""), "", `"output_stride"`},
	{timmConfig(`"model_args":{"global_pool":"max"},`, ""), "", `"global_pool": "max" is not supported`},
	{timmConfig(`"model_args":{"img_size":96},`, ""), "", `"img_size": it is not supported for resnet34`},
	{timmViT(`"img_size":[1,2,3]`), "", `"img_size": it must be`},
	{`{"model_type":"resnet","hidden_sizes":[1,2,3,4]}`, "{}", "must be [256 512 1024 2048]"},
	{`{"model_type":"resnet"}`, `{"do_center_crop":true,"crop_size":8}`, "do_center_crop"},
	{timmConfig("", `"crop_mode":"border",`), "", `crop_mode "border"`},
	{timmConfig("", `"interpolation":"lanczos",`), "", `interpolation "lanczos"`},
	{`{"model_type":"resnet","downsample_in_bottleneck":true}`, "{}", "downsample_in_bottleneck"},
	{`{"model_type":"resnet","depths":[1]}`, "{}", "depths [1]"},
	{`{"model_type":"vit","hidden_act":"silu"}`, "{}", `hidden_act "silu"`},
	{`{"model_type":"vit","num_attention_heads":0}`, "{}", "among 0 heads"},
	{`{"model_type":"vit"}`, `{"image_processor_type":"BitImageProcessor"}`, `processor "BitImageProcessor"`},
	{`{"model_type":"vit"}`, `{"image_std":[1,2]}`, "each of 3 channels"},
}

func TestVariantsAreRefusedByName(t *testing.T) {
	for _, c := range refusals {
		if _, err := settingsOf(t, c[0], c[1]); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%s and %s: got %v, want %s", c[0], c[1], err, c[2])
		}
	}
}

func TestHowImagesAreScaled(t *testing.T) {
	for files, want := range map[[2]string]imagefile.Resize{
		{"\ufeff" + timmConfig("", "")}:             {Filter: "bicubic", Shorter: 256, EvenMargin: true},
		{timmConfig("", `"crop_mode":"squash",`)}:   {Filter: "bicubic", Height: 256, Width: 256, EvenMargin: true},
		{`{"model_type":"resnet"}`, `{"size":224}`}: {Filter: "bicubic", Shorter: 256},
		{`{"model_type":"resnet"}`, `{"size":384}`}: {Filter: "bicubic", Height: 384, Width: 384},
		{`{"model_type":"vit"}`, `{"size":224}`}:    {Filter: "bilinear", Height: 224, Width: 224},
	} {
		if m, err := settingsOf(t, files[0], files[1]); err != nil || m.Shape.Resize != want {
			t.Errorf("%s: got %+v and %v, want %+v", files, m.Shape.Resize, err, want)
		}
	}
}

func TestTimmsArgumentsOverrideItsOtherSettings(t *testing.T) {
	want := imagefile.Shape{
		Channels: 1, Height: 112, Width: 112,
		Resize: imagefile.Resize{Filter: "bicubic", Shorter: 128, EvenMargin: true},
	}
	for _, size := range []string{"112", "[112,112]"} {
		config := timmViT(`"in_chans":1,"num_classes":7,"global_pool":"token","drop_rate":0.1,"img_size":` + size)
		m, err := settingsOf(t, config, "")
		if err != nil || m.Shape != want {
			t.Fatalf("got %+v and %v, want %+v", m.Shape, err, want)
		}
		if err := m.nameClasses(7); err != nil {
			t.Error(err)
		}
		if err := m.nameClasses(8); err == nil || !strings.Contains(err.Error(), "num_classes in config.json is 7") {
			t.Errorf("a head of 8 classes gives %v", err)
		}
	}
}

// FuzzSettings holds whatever is accepted to describing a network that can be built.
func FuzzSettings(f *testing.F) {
	f.Add(timmConfig("", ""), "")
	for _, c := range refusals {
		f.Add(c[0], c[1])
	}
	f.Fuzz(func(t *testing.T, config, processor string) {
		if m, err := settingsOf(t, config, processor); err == nil && m.Architecture.New(m.Shape, 2) == nil {
			t.Fatalf("%+v was accepted", m)
		}
	})
}
