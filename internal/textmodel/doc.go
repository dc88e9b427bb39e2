// Package textmodel is the one encoder and the one decoder behind package pretrained, and the reader of the folders
// that Hugging Face's libraries save.
//
// [Find] gives a [Folder], [Folder.Read] describes the model in it, [New] makes the layers, and [Checkpoint.Load] sets
// their variables on an engine. A [Model] is an ordinary kiln model, whose variables have the names that they have in
// its files. Its passes apply dropout in training mode, and take [Rows], in which many texts can be packed.
//
// A folder may hold an adapter, as PEFT saves one, and then stands for its base with that adapter.
//
// A model is safe to use from many goroutines, once any [Linear.Adapt] is done. kiln.Clone cannot copy one.
package textmodel
