package cli

// helpTexts are those that are too long for their flags' tags, which name them as ${key}.
var helpTexts = map[string]string{
	"bench_device": "Where to compute: auto, cpu, cuda or cuda:N (default: auto).",
	"bench_profile": "After timing each case, profile ten more steps: print the table, and write a trace that " +
		"Perfetto opens. With several cases, each one's name is added to the file's.",
	"bench_cases": "The cases to time, such as resnet50:bf16 or llama:bf16, or the sets classic and modern " +
		"(default: classic on a GPU; dnn:fp32 and cnn:fp32 on the CPU).",
	"demo_time": "How long to train, as in 10s or 5m (default: 25s on the CPU, 30s on a GPU).",
	"demo_seed": "Seeds the first weights, the batches and the sample. Training follows the clock, so two runs " +
		"still differ.",
	"demo_dir":   "A folder of text files, at any depth (default: the Go toolchain's source, or some of kiln's own).",
	"info_file":  "An ONNX, safetensors or checkpoint file, a model that kiln trains, a model's folder or owner/name.",
	"eval_json":  "Print the figures as one line of JSON, with shares such as the accuracy from 0 to 1.",
	"report_out": "The page to write, or - for standard output (default: runs.html).",
	"run_inputs": "A safetensors file with a tensor for each input, under the graph's names.",
}
