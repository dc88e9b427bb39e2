// Package driver binds the CUDA driver API: raw handles, and statuses as errors.
//
// Call [Init] first. Everything but the device queries needs a current context, which belongs to an OS
// thread: lock the goroutine to its thread, then call [Context.SetCurrent]. Package cuda does that.
//
// Handles are plain numbers that the caller owns and destroys, and nothing here checks them. Device
// addresses are uintptr. The driver itself is safe from many threads; an [Args] is not.
//
// The first fatal status that any call returns is kept, and every later failure reports it: see [Fault].
package driver
