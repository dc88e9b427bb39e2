package imagejob

import (
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
)

func TestPartsMakeUpOneWorkersBatches(t *testing.T) {
	const size, count, workers, position = 5, 4, 3, 1
	numbers := make([]int32, 23)
	for i := range numbers {
		numbers[i] = int32(i)
	}
	src, got := parts{data.FromArrays(kiln.NewArray(numbers)), size, count}, make([][]int32, count)
	for shard := range workers {
		step := position
		for batch, err := range src.Open(t.Context(), data.Epoch{Shard: shard, Shards: workers, Position: position}) {
			if err != nil {
				t.Fatal(err)
			}
			part, err := kiln.Data[int32](batch[0])
			if err != nil || len(part) > 2 {
				t.Fatalf("a part is %v (%v)", part, err)
			}
			got[step], step = append(got[step], part...), step+1
		}
	}
	for step := position; step < count; step++ {
		slices.Sort(got[step])
		if !slices.Equal(got[step], numbers[step*size:][:size]) {
			t.Errorf("batch %d is %v", step, got[step])
		}
	}
}
