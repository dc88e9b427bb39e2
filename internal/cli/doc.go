// Package cli is the kiln command: a thin shell over the public packages.
//
// Each subcommand is a file that declares a struct of flags, in kong's tags, and calls register from its init.
// Results go to standard output and progress to standard error. A usage error exits with 2 and a failure with 1.
// The first SIGINT or SIGTERM cancels the command's context, and a second one ends the process.
package cli
