package nn_test

import (
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

type (
	tensors = []kiln.Tensor
	options = []nn.Option
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
