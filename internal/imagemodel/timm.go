package imagemodel

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"

	"github.com/kiln/kiln/internal/format/imagefile"
	"github.com/kiln/kiln/internal/textmodel"
)

var (
	timmResNets = map[string]resNetSizes{
		"resnet18": {[]int{2, 2, 2, 2}, 64, false}, "resnet34": {[]int{3, 4, 6, 3}, 64, false},
		"resnet26": {[]int{2, 2, 2, 2}, 64, true}, "resnet50": {[]int{3, 4, 6, 3}, 64, true},
		"resnet101": {[]int{3, 4, 23, 3}, 64, true}, "resnet152": {[]int{3, 8, 36, 3}, 64, true},
	}
	timmViTs = map[string]vitSizes{
		"tiny": {Width: 192, Depth: 12, Heads: 3}, "small": {Width: 384, Depth: 12, Heads: 6},
		"base": {Width: 768, Depth: 12, Heads: 12}, "large": {Width: 1024, Depth: 24, Heads: 16},
	}
	timmViTName = regexp.MustCompile(`^(?:vit|deit)_(tiny|small|base|large)_patch(8|14|16|32)_(?:224|384)$`)
)

// readTimm takes in a config.json that timm wrote. The preprocessing is that of timm's create_transform.
func (m *Model) readTimm(text []byte) error {
	var c struct {
		Architecture string
		GlobalPool   *string                    `json:"global_pool"`
		Arguments    map[string]json.RawMessage `json:"model_args"`
		Labels       []string                   `json:"label_names"`
		Data         *struct {
			Size          []int   `json:"input_size"`
			Crop          float64 `json:"crop_pct"`
			Mode          string  `json:"crop_mode"`
			Interpolation string
			Mean, Std     []float64
		} `json:"pretrained_cfg"`
	}
	if err := json.Unmarshal(text, &c); err != nil {
		return err
	}
	m.Name, m.Classes, m.prefix = c.Architecture, c.Labels, "timm_model."
	pool := "avg"
	if sizes, known := timmResNets[m.Name]; known {
		m.Architecture.ResNet, m.head = &sizes, "fc."
	} else if name := timmViTName.FindStringSubmatch(m.Name); name != nil {
		v := timmViTs[name[1]]
		v.Patch, _ = strconv.Atoi(name[2])
		v.Hidden, v.Epsilon, v.Fused, v.Bias = 4*v.Width, 1e-6, true, true
		m.Architecture.ViT, m.head, pool = &v, "head.", "token"
	} else {
		return fmt.Errorf("the architecture %q is not supported; of timm's, kiln has resnet18, 26, 34, 50, 101 and "+
			"152, and the plain vit_ and deit_ models from tiny to large", m.Name)
	}
	d := c.Data
	switch {
	case c.GlobalPool != nil && *c.GlobalPool != pool:
		return fmt.Errorf("the global_pool %q is not supported, only %q", *c.GlobalPool, pool)
	case d == nil || len(d.Size) != 3:
		return errors.New("it has no pretrained_cfg with an input_size of three numbers")
	case d.Crop < 0 || d.Crop > 1:
		return fmt.Errorf("a crop_pct of %v is not supported, only one up to 1", d.Crop)
	}
	m.Shape = imagefile.Shape{Channels: d.Size[0], Height: d.Size[1], Width: d.Size[2]}
	for _, key := range slices.Sorted(maps.Keys(c.Arguments)) {
		if err := m.readTimmArgument(key, c.Arguments[key], pool); err != nil {
			return fmt.Errorf("in model_args, %q: %w", key, err)
		}
	}
	height, width := m.Shape.Height, m.Shape.Width
	scaled := func(side int) int { return int(float64(side) / cmp.Or(d.Crop, defaultCrop)) }
	resize := imagefile.Resize{Filter: cmp.Or(d.Interpolation, "bicubic"), EvenMargin: true}
	switch mode := cmp.Or(d.Mode, "center"); {
	case mode == "squash":
		resize.Height, resize.Width = scaled(height), scaled(width)
	case mode == "center" && height == width:
		resize.Shorter = scaled(height)
	default:
		return fmt.Errorf("the crop_mode %q is not supported for images of %d x %d", mode, height, width)
	}
	m.Shape.Resize, m.Mean, m.Deviation = resize, d.Mean, d.Std
	return nil
}

// readTimmArgument takes in an argument that the network was built with. As in timm, it overrides pretrained_cfg.
func (m *Model) readTimmArgument(key string, value json.RawMessage, pool string) error {
	switch {
	case key == "in_chans":
		return json.Unmarshal(value, &m.Shape.Channels)
	case key == "num_classes":
		return json.Unmarshal(value, &m.headSize)
	case key == "global_pool":
		given := pool
		if err := json.Unmarshal(value, &given); err != nil || given == pool {
			return err
		}
		return fmt.Errorf("%q is not supported, only %q", given, pool)
	case key == "img_size" && m.Architecture.ViT != nil:
		var sides textmodel.OneOrMany[int]
		if json.Unmarshal(value, &sides) != nil || len(sides) > 2 {
			return errors.New("it must be one whole number, or two")
		}
		if len(sides) > 0 {
			m.Shape.Height, m.Shape.Width = sides[0], sides[len(sides)-1]
		}
		return nil
	case key == "drop_rate" || key == "drop_path_rate": // which change no score
		return nil
	}
	return fmt.Errorf("it is not supported for %s", m.Name)
}

// defaultCrop is the share of the scaled image's side that is kept, in both libraries.
const defaultCrop = 0.875
