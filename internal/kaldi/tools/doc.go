// Package tools is the programs of Kaldi that an nnet1 recipe trains with, under their own names.
//
// They take Kaldi's flags, write the log lines that its scripts parse, and end with its statuses: 1 for a wrong number
// of arguments or a table with no entries, and 255 for an error. Commands that are named inside files are run.
//
// Each tool registers itself from its file's init. [Run] keeps no state, so many may run at once in one process.
package tools
