package speech

import "github.com/kiln/kiln"

// splitHeads maps [N, T, width] to [N, heads, T, width/heads].
func splitHeads(x kiln.Tensor, heads int) kiln.Tensor {
	return x.Reshape(x.Dim(0), x.Dim(1), heads, x.Dim(2)/heads).Transpose(1, 2)
}

func joinHeads(x kiln.Tensor) kiln.Tensor { return x.Transpose(1, 2).Flatten(2, 3) }

// within returns which of so many positions lie inside each of some lengths [N], as [N, positions].
func within(lengths kiln.Tensor, positions int) kiln.Tensor {
	return lengths.Graph().Arange(kiln.Int32, positions).Less(lengths.Unsqueeze(1))
}

// keyMask hides the padding from attention. A row of no length keeps one key, since not every kernel can do with none.
func keyMask(lengths kiln.Tensor, positions int) kiln.Tensor {
	return within(lengths.Maximum(1), positions).Unsqueeze(1).Unsqueeze(1)
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
