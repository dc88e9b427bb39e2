// Package hub downloads models from Hugging Face's hub, into the cache that Python's huggingface_hub uses. Either
// finds what the other has downloaded, and they can run at the same time.
//
// [Resolve] tells a model's name from a local path. [Client.Open] pins a name to a commit and lists its files, and
// [Snapshot.Fetch] downloads those that the caller chooses.
//
// A file appears in the cache only once it is whole and has the hash that the hub gave for it. A download that breaks
// continues where it stopped, in this process or a later one. A Client and a Snapshot are safe to use from many
// goroutines.
package hub
