package imagemodel

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/kiln/kiln/internal/format/imagefile"
	"github.com/kiln/kiln/internal/textmodel"
)

// readTransformers takes in a config.json that transformers wrote. What it leaves out has that library's default.
func (m *Model) readTransformers(text []byte) error {
	c := struct {
		Type       string         `json:"model_type"`
		Problem    string         `json:"problem_type"`
		Labels     map[int]string `json:"id2label"`
		Channels   int            `json:"num_channels"`
		Activation string         `json:"hidden_act"`

		Stem        int    `json:"embedding_size"`
		Widths      []int  `json:"hidden_sizes"`
		Depths      []int  `json:"depths"`
		Block       string `json:"layer_type"`
		FirstStride bool   `json:"downsample_in_first_stage"`
		EarlyStride bool   `json:"downsample_in_bottleneck"`

		Patch   int     `json:"patch_size"`
		Width   int     `json:"hidden_size"`
		Depth   int     `json:"num_hidden_layers"`
		Heads   int     `json:"num_attention_heads"`
		Hidden  int     `json:"intermediate_size"`
		Epsilon float64 `json:"layer_norm_eps"`
		Bias    bool    `json:"qkv_bias"`
	}{
		Channels: 3, Stem: 64, Widths: []int{256, 512, 1024, 2048}, Depths: []int{3, 4, 6, 3}, Block: "bottleneck",
		Patch: 16, Width: 768, Depth: 12, Heads: 12, Hidden: 3072, Epsilon: 1e-12, Bias: true,
	}
	err := json.Unmarshal(text, &c)
	activation, known := map[string]string{"resnet": "relu", "vit": "gelu"}[c.Type]
	tanh := c.Type == "vit" && (c.Activation == "gelu_new" || c.Activation == "gelu_pytorch_tanh")
	switch {
	case !known && (c.Type != "" || err == nil):
		return fmt.Errorf("the model_type %q is not supported; of transformers' image models, kiln has resnet and vit",
			c.Type)
	case err != nil:
		return err
	case cmp.Or(c.Activation, activation) != activation && !tanh:
		return fmt.Errorf("the hidden_act %q is not supported, only relu for a resnet, and gelu, gelu_new or "+
			"gelu_pytorch_tanh for a vit", c.Activation)
	}
	m.Name, m.prefix, m.Shape.Channels = c.Type, c.Type+".", c.Channels
	if c.Problem != "" && c.Problem != "single_label_classification" {
		m.NoClasses = fmt.Errorf("its problem_type %q is not supported", c.Problem)
	}
	for i := range len(c.Labels) {
		m.Classes = append(m.Classes, cmp.Or(c.Labels[i], strconv.Itoa(i)))
	}
	if c.Type == "vit" {
		m.Architecture.ViT = &vitSizes{c.Patch, c.Width, c.Depth, c.Heads, c.Hidden, c.Epsilon, false, c.Bias, tanh}
		m.head, m.renames = "classifier.", vitRenames
		return nil
	}
	w := c.Stem * map[string]int{"basic": 1, "bottleneck": 4}[c.Block]
	switch widths := []int{w, 2 * w, 4 * w, 8 * w}; {
	case c.Block != "basic" && c.Block != "bottleneck":
		return fmt.Errorf("the layer_type %q is not supported, only basic and bottleneck", c.Block)
	case !slices.Equal(c.Widths, widths):
		return fmt.Errorf("the hidden_sizes %v are not supported: with the layer_type %q and an embedding_size of %d "+
			"they must be %v", c.Widths, c.Block, c.Stem, widths)
	case c.FirstStride:
		return errors.New("downsample_in_first_stage is not supported")
	case c.EarlyStride:
		return errors.New("downsample_in_bottleneck is not supported")
	}
	m.Architecture.ResNet = &resNetSizes{c.Depths, c.Stem, c.Block == "bottleneck"}
	m.head, m.renames = "classifier.1.", resNetRenames
	return nil
}

// vitRenames returns the parts of timm's names, each followed by transformers' for it.
func vitRenames() []string {
	return []string{
		"cls_token", "embeddings.cls_token", "pos_embed", "embeddings.position_embeddings",
		"patch_embed.proj.", "embeddings.patch_embeddings.projection.", "blocks.", "encoder.layer.",
		"norm1.", "layernorm_before.", "norm2.", "layernorm_after.", "norm.", "layernorm.",
		"attn.proj.", "attention.output.dense.", "attn.", "attention.attention.",
		"mlp.fc1.", "intermediate.dense.", "mlp.fc2.", "output.dense.", "head.", "classifier.",
	}
}

// resNetRenames is the same for ResNets. Only the stem's names have no dot before them.
func resNetRenames() []string {
	pairs := []string{
		"conv1.", "embedder.embedder.convolution.", "bn1.", "embedder.embedder.normalization.", "fc.", "classifier.1.",
		"downsample.0.", "shortcut.convolution.", "downsample.1.", "shortcut.normalization.",
	}
	for i := range 4 {
		pairs = append(pairs, fmt.Sprintf("layer%d.", i+1), fmt.Sprintf("encoder.stages.%d.layers.", i),
			fmt.Sprintf(".conv%d.", i+1), fmt.Sprintf(".layer.%d.convolution.", i),
			fmt.Sprintf(".bn%d.", i+1), fmt.Sprintf(".layer.%d.normalization.", i))
	}
	return pairs
}

// imageSize is a number, whose meaning depends on the processor, or an object.
type imageSize struct {
	Height, Width int
	Shortest      int `json:"shortest_edge"`
}

func (s *imageSize) UnmarshalJSON(text []byte) error {
	type plain imageSize
	*s = imageSize{}
	if text[0] == '{' {
		return json.Unmarshal(text, (*plain)(s))
	}
	err := json.Unmarshal(text, &s.Shortest)
	s.Height, s.Width = s.Shortest, s.Shortest
	return err
}

var processorName = regexp.MustCompile(`^(ViT|ConvNext)(ImageProcessor(Fast|Pil)?|FeatureExtractor)$`)

// readProcessor takes in transformers' preprocessor_config.json.
func (m *Model) readProcessor(text []byte) error {
	c := struct {
		Type      string                       `json:"image_processor_type"`
		OldType   string                       `json:"feature_extractor_type"`
		Resize    bool                         `json:"do_resize"`
		Cut       bool                         `json:"do_center_crop"`
		Rescale   bool                         `json:"do_rescale"`
		Normalize bool                         `json:"do_normalize"`
		Factor    float64                      `json:"rescale_factor"`
		Crop      float64                      `json:"crop_pct"`
		Resample  *int                         `json:"resample"`
		Size      *imageSize                   `json:"size"`
		CutSize   *imageSize                   `json:"crop_size"`
		Mean      textmodel.OneOrMany[float64] `json:"image_mean"`
		Deviation textmodel.OneOrMany[float64] `json:"image_std"`
	}{
		Resize: true, Rescale: true, Normalize: true, Factor: 1.0 / 255, Crop: defaultCrop,
		Mean: []float64{0.5}, Deviation: []float64{0.5},
	}
	if err := json.Unmarshal(text, &c); err != nil {
		return err
	}
	name := cmp.Or(c.Type, c.OldType, map[string]string{"resnet": "ConvNext", "vit": "ViT"}[m.Name]+"ImageProcessor")
	kind := processorName.FindStringSubmatch(name)
	switch {
	case kind == nil:
		return fmt.Errorf("the processor %q is not supported, only ViT's and ConvNext's", name)
	case !c.Resize:
		return errors.New("turning off do_resize is not supported")
	case c.Cut && (kind[1] != "ViT" || c.CutSize == nil):
		return errors.New("do_center_crop is supported only for ViT's processor, with a crop_size")
	case c.Factor <= 0 || c.Crop <= 0 || c.Crop > 1:
		return fmt.Errorf("a rescale_factor of %v with a crop_pct of %v is not supported", c.Factor, c.Crop)
	}
	const bilinear, bicubic, uncut = 2, 3, 384 // Pillow's numbers, and the side from which ConvNext's cuts nothing
	s, resample := &m.Shape, bilinear
	if kind[1] == "ViT" {
		size := cmp.Or(c.Size, &imageSize{Height: 224, Width: 224})
		s.Height, s.Width = size.Height, size.Width
	} else {
		side := cmp.Or(c.Size, &imageSize{Shortest: uncut}).Shortest
		s.Height, s.Width, resample = side, side, bicubic
	}
	s.Resize = imagefile.Resize{Height: s.Height, Width: s.Width}
	if kind[1] == "ConvNext" && s.Height < uncut {
		s.Resize = imagefile.Resize{Shorter: int(float64(s.Height) / c.Crop)}
	}
	if c.Cut {
		s.Height, s.Width = c.CutSize.Height, c.CutSize.Width
	}
	resample = *cmp.Or(c.Resample, &resample)
	s.Resize.Filter = map[int]string{bilinear: "bilinear", bicubic: "bicubic"}[resample]
	if s.Resize.Filter == "" {
		return fmt.Errorf("the resample %d is not supported, only 2 (bilinear) and 3 (bicubic)", resample)
	}
	if !c.Normalize {
		c.Mean, c.Deviation = []float64{0}, []float64{1}
	}
	if !c.Rescale {
		c.Factor = 1
	}
	m.Mean, m.Deviation = divided(c.Mean, 255*c.Factor), divided(c.Deviation, 255*c.Factor)
	return nil
}

func divided(l []float64, by float64) (values []float64) {
	for _, x := range l {
		values = append(values, x/by)
	}
	return values
}
