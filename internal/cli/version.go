package cli

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/kiln/kiln/internal/job"
)

func init() { register[versionCommand]("version", "Print kiln's version.") }

type versionCommand struct{}

func (*versionCommand) Help() string {
	return `That is the tag that it was built from, or else a version that ends in the commit. A build that Go did ` +
		`not stamp, such as that of go run, has (devel).

Example:

  kiln version`
}

func (*versionCommand) run(_ context.Context, con *job.Console) error {
	version := "(devel)"
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		version = info.Main.Version
	}
	_, err := fmt.Fprintf(con.Stdout, "kiln %s %s %s/%s\n", version, runtime.Version(), runtime.GOOS, runtime.GOARCH)
	return err
}
