// Package cli is the kiln command: a thin shell over the public packages.
//
// Each subcommand is a struct of flags, in kong's tags, that an init function registers. Those that work on models
// leave the work to a kind of job, which they choose from the table in internal/job/kinds.
// Results go to standard output and progress to standard error. A usage error exits with 2 and a failure with 1.
// The first SIGINT or SIGTERM cancels the command's context, and a second one ends the process.
package cli
