// Kiln trains and runs neural networks. Run "kiln --help" for its commands.
package main

import (
	"os"

	"github.com/kiln/kiln/internal/cli"
)

func main() { os.Exit(cli.Main()) }
