package imagejob

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
)

// The folder is of a cnn that was trained to tell dark images of 4 x 4 from light ones.
func TestAFolderOfVersion1IsRead(t *testing.T) {
	eng := enginetest.Open(t, "cpu")
	c, err := Load(t.Context(), eng, "testdata/version1", nil)
	if err != nil {
		t.Fatal(err)
	}
	pixels := append(bytes.Repeat([]byte{40}, 16), bytes.Repeat([]byte{210}, 16)...)
	got := enginetest.Floats(t,
		enginetest.Run(t, eng, c.Probabilities, []*kiln.Array{kiln.NewArray(pixels, 2, 1, 4, 4)})[0])
	if !(got[0] > 0.8 && got[3] > 0.8) || !slices.Equal(c.Classes, []string{"0", "1"}) {
		t.Errorf("the probabilities of %v are %v", c.Classes, got)
	}
}

// FuzzDescription holds whatever is accepted to naming a network that can be built.
func FuzzDescription(f *testing.F) {
	for _, n := range networks {
		f.Add(`{"version":1,"network":"` + n.Name +
			`","channels":1,"height":8,"width":8,"mean":[0],"deviation":[1],"classes":["a","b"]}`)
	}
	f.Add(`{"version":2,"channels":1,"height":8,"width":8,"mean":[0],"deviation":[1],"classes":["a","b"],
		"resize":{"filter":"bicubic","shorter":9},
		"architecture":{"vit":{"patch":4,"width":4,"depth":1,"heads":2,"hidden":4,"epsilon":1e-6}}}`)
	f.Fuzz(func(t *testing.T, text string) {
		var d description
		if d.read(strings.NewReader(text)) != nil {
			return
		}
		if n, known := d.network(); !known || n.build(d) == nil {
			t.Fatalf("%+v was accepted", d)
		}
	})
}
