// Package dist trains one model with many workers: goroutines, GPUs and machines.
//
// In a [Group] the workers move in step. Each has an engine, starts from rank 0's weights, and takes its own part of
// every batch; gradients are averaged inside the compiled step, so the weights stay the same everywhere:
//
//	group, err := dist.Join(ctx, eng) // under mpirun, srun or torchrun; or alone
//	defer group.Close()
//	err = group.Share(ctx, kiln.Vars(model))
//	step := eng.Compile(train, kiln.Training(), group.MeanGrads())
//
// [Group.Shard] spreads a model that does not fit one device over the ranks. [Run] makes a group of goroutines
// instead. An [Averager] lets a group's workers take several steps between exchanges. With a [Master], the workers of
// one process do not wait for each other at all.
//
// # Order
//
// A collective is a method of a group that takes a context, or a run of a step that sums over the group. Every
// rank must begin the same collectives in the same order, so make them from one goroutine of each worker.
// Arrays that are passed in are neither changed nor kept, and those that come back are new host arrays.
//
// # Faults
//
// When a rank fails, dies, leaves early or keeps the others waiting past the [Timeout], the whole group fails:
// every collective then returns an error that names that rank. Variables may by then hold part of a step, so go on
// from a checkpoint. A [kiln.DataError] holds back the update on its own rank only, and should end the job too.
//
// The package starts no process.
package dist
