// Package atomicfile writes a file whole or not at all. Readers see the old contents or the new,
// whenever the writer is stopped. Of several concurrent writers to one path, the last to finish wins.
package atomicfile
