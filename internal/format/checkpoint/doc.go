// Package checkpoint keeps a run's checkpoints in a folder: it locks the folder, writes each one whole, finds the
// latest that is not damaged, and removes those that are no longer needed. Package train decides what they hold.
//
// A file is "kilnckpt", a version of 4 bytes, the sections, and the CRC-32C of all that. Each section has its length
// in 8 bytes in front. Numbers are little-endian. Every later version must begin and end the same way.
//
// The first section is the run's identity. Version 2 has the layout of version 1. Its optimizers count steps for each
// weight, and the identities that kiln train gives it cover all the targets.
//
// Version 3 is version 2 with one more section, the [Shares] of a sharded run as JSON.
package checkpoint
