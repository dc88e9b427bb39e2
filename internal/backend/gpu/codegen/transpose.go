package codegen

import "fmt"

// Transposition copies a float32 matrix, whose rows are From apart, to its transpose, whose rows are To apart.
type Transposition struct{ Rows, Columns, From, To int }

// Generate returns the kernel. A block turns one tile in shared memory, so that it both reads and writes along rows.
// The parameters are the addresses of the matrix and the result, and then those of any [Kernel].
func (t Transposition) Generate() Kernel {
	return Kernel{Blocks: ceilDiv(t.Rows, 64) * ceilDiv(t.Columns, 64), Threads: 256, Source: fmt.Sprintf(`
extern "C" __global__ void __launch_bounds__(256) %s(const float* from, float* to, u8*, u32*) {
  constexpr int Rows = %d, Columns = %d, Across = (Columns + 63) / 64;
  constexpr i64 From = %d, To = %d;
  __shared__ float tile[64][65];
  const int row = blockIdx.x / Across * 64, column = blockIdx.x %% Across * 64;
  const int x = threadIdx.x %% 64, y = threadIdx.x / 64;
  begin();
  FOR(i, 16) tile[y + 4 * i][x] = from[min(row + y + 4 * i, Rows - 1) * From + min(column + x, Columns - 1)];
  __syncthreads();
  FOR(i, 16) if (column + y + 4 * i < Columns && row + x < Rows) {
    to[(column + y + 4 * i) * To + row + x] = tile[x][y + 4 * i];
  }
}
`, Entry, t.Rows, t.Columns, t.From, t.To)}
}
