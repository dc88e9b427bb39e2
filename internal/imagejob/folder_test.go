package imagejob

import (
	"strings"
	"testing"
)

// FuzzDescription holds whatever is accepted to naming a network that can be built.
func FuzzDescription(f *testing.F) {
	for _, n := range networks {
		f.Add(`{"version":1,"network":"` + n.Name + `","channels":1,"height":8,"width":8,"mean":[0],"deviation":[1],"classes":["a","b"]}`)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var d description
		if d.read(strings.NewReader(text)) != nil {
			return
		}
		if n, known := Lookup(d.Network); !known || n.build(d) == nil {
			t.Fatalf("%+v was accepted", d)
		}
	})
}
