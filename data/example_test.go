package data_test

import (
	"context"
	"fmt"
	"log"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
)

func Example() {
	points := kiln.NewArray(make([]float32, 10*3), 10, 3)
	labels := kiln.NewArray(make([]int32, 10))
	src := data.Prefetch(data.Batch(data.Shuffle(data.FromArrays(points, labels)), 4), 2)

	for batch, err := range src.Open(context.Background(), data.Epoch{Seed: 1}) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(batch[0].Shape(), batch[1].Shape())
	}
	// Output:
	// [4 3] [4]
	// [4 3] [4]
	// [2 3] [2]
}

// The second of two workers continues an epoch after its first example.
func ExampleEpoch() {
	src := data.FromSlice([]int32{10, 11, 12, 13, 14, 15}, func(x int32) ([]*kiln.Array, error) {
		return []*kiln.Array{kiln.Scalar(x)}, nil
	})
	for example, err := range src.Open(context.Background(), data.Epoch{Shard: 1, Shards: 2, Position: 1}) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(example[0].Float())
	}
	// Output:
	// 13 <nil>
	// 15 <nil>
}
