package job

// HelpTexts are those that are too long for their flags' tags, which name them as ${key}.
var HelpTexts = map[string]string{
	"device": "auto (the default), cpu, cuda or cuda:N.",
	"how": "measured (the default) times the algorithms once, heuristic starts sooner, and " +
		"deterministic makes runs agree bit for bit.",
	"workspace_limit": "The most scratch memory, in MiB, that one call into a GPU library may use.",
	"network":         "A built-in network, or a model to start from.",
	"out":             "The folder for the model and checkpoints.",
	"checkpoint_every": "Save a checkpoint this often inside an epoch, as well as at its end (default: 10m; 0 for " +
		"only then).",
	"checked": "Stop at the first op that makes a NaN or overflows, and name it. It is slow.",
	"workers": "Train with this many workers, each on a GPU or on a share of the cores (default: 1, or the ranks " +
		"of mpirun, srun or torchrun).",
	"sync": "allreduce (the default) keeps the workers in step, and splits each batch among them. async lets " +
		"those of one machine go at their own pace, with whole batches.",
	"sync_every": "Steps between a worker's exchanges (default: 1, or 8 under async). Under allreduce, more than 1 " +
		"averages models in place of gradients.",
	"bf16_grads": "Round gradients to bf16 for their all-reduce, which halves the bytes.",
	"shard": "Give each worker only a share of the optimizer's state and the weights. state gathers the weights once " +
		"in a step, and weights a layer at a time. All ranks must share --out.",
	"memory_limit": "The most memory, in MiB, for a step and its weights. Over that, as over the device's, part of " +
		"the forward pass is computed again.",
	"accumulate": "Update once in N steps, by their mean gradient.",
	"timeout":    "Stop if a worker keeps the others waiting for this long (default: KILN_TIMEOUT, or 5m).",
}
