package dist_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/dist"
	"github.com/kiln/kiln/optim"
)

// Two workers, each with its own engine, move one parameter towards 3.
func ExampleMaster() {
	ctx := context.Background()
	x := kiln.NewParam(kiln.Float32, kiln.Constant(0))
	opt := optim.NewSGD(kiln.Vars(x), 0.01)
	master, err := dist.NewMaster(kiln.Vars(x))
	if err != nil {
		log.Fatal(err)
	}

	work := func() error {
		eng, err := kiln.Open("cpu")
		if err != nil {
			return err
		}
		defer eng.Close()
		worker, err := master.Join(ctx, eng)
		if err != nil {
			return err
		}
		step := eng.Compile(func(g *kiln.Graph, _ ...kiln.Tensor) []kiln.Tensor {
			opt.Minimize(g.Read(x).Sub(3).Square())
			return nil
		})
		for i := 1; i <= 1000 && err == nil; i++ {
			_, err = step.Run(ctx)
			if err == nil && i%8 == 0 {
				err = worker.Exchange(ctx)
			}
		}
		return errors.Join(err, worker.Leave(ctx))
	}
	var workers sync.WaitGroup
	for range 2 {
		workers.Go(func() {
			if err := work(); err != nil {
				log.Fatal(err)
			}
		})
	}
	workers.Wait()

	eng, err := kiln.Open("cpu")
	if err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(master.Snapshot(ctx, eng), master.Close()); err != nil {
		log.Fatal(err)
	}
	result, err := eng.Get(x)
	if err != nil {
		log.Fatal(err)
	}
	value, err := result.Float()
	if err := errors.Join(err, eng.Close()); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%.0f\n", value)
	// Output: 3
}
