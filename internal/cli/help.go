package cli

import "slices"

const description = `Train and run neural networks, on NVIDIA GPUs or the CPU.

To see it learn, with no download and no GPU:

  kiln demo`

// normalizeArgs accepts the other common ways to ask for help and for the version. The first argument is the program.
func normalizeArgs(args []string) []string {
	if _, _, tool := kaldiTool(args); tool || len(args) < 2 {
		return args
	}
	switch args[1] {
	case "help":
		return slices.Concat(args[:1], args[2:], []string{"--help"})
	case "--version":
		return slices.Concat(args[:1], []string{"version"}, args[2:])
	}
	return args
}
