package driver

import "unsafe"

var (
	cuStreamBeginCapture              = procs.Need("cuStreamBeginCapture_v2")
	cuStreamEndCapture                = procs.Need("cuStreamEndCapture")
	cuThreadExchangeStreamCaptureMode = procs.Need("cuThreadExchangeStreamCaptureMode")
	cuGraphInstantiateWithFlags       = procs.Need("cuGraphInstantiateWithFlags")
	cuGraphDestroy                    = procs.Need("cuGraphDestroy")
	cuGraphLaunch                     = procs.Need("cuGraphLaunch")
	cuGraphExecDestroy                = procs.Need("cuGraphExecDestroy")
)

const (
	captureThreadLocal      = 1
	captureRelaxed          = 2
	instantiateNodePriority = 8
)

// Graph is a CUgraph: captured work that cannot run yet.
type Graph uintptr

// GraphExec is a CUgraphExec: captured work that is ready to run.
type GraphExec uintptr

// BeginCapture starts a capture that restricts only the calling thread, which must also end it.
func (s Stream) BeginCapture() error {
	return check(cuStreamBeginCapture, cuStreamBeginCapture.Fast(uintptr(s), captureThreadLocal))
}

// EndCapture returns what was queued since BeginCapture.
func (s Stream) EndCapture() (Graph, error) {
	var g Graph
	err := check(cuStreamEndCapture, cuStreamEndCapture.Call(uintptr(s), uintptr(unsafe.Pointer(&g))))
	return g, err
}

// Relaxed runs call with allocation allowed even if the calling thread is capturing.
func Relaxed(call func() error) error {
	mode := int32(captureRelaxed)
	exchange := func() error {
		return check(cuThreadExchangeStreamCaptureMode,
			cuThreadExchangeStreamCaptureMode.Call(uintptr(unsafe.Pointer(&mode))))
	}
	if err := exchange(); err != nil {
		return err
	}
	err := call()
	if restoreErr := exchange(); err == nil {
		err = restoreErr
	}
	return err
}

// Instantiate prepares g to run. Each kernel keeps the priority of the stream that it was captured on.
func (g Graph) Instantiate() (GraphExec, error) {
	var x GraphExec
	err := check(cuGraphInstantiateWithFlags,
		cuGraphInstantiateWithFlags.Call(uintptr(unsafe.Pointer(&x)), uintptr(g), instantiateNodePriority))
	return x, err
}

// Destroy releases g. What was instantiated from it lives on.
func (g Graph) Destroy() error { return check(cuGraphDestroy, cuGraphDestroy.Fast(uintptr(g))) }

// Launch queues one replay.
func (x GraphExec) Launch(s Stream) error {
	return check(cuGraphLaunch, cuGraphLaunch.Fast(uintptr(x), uintptr(s)))
}

// Destroy releases x once its replays are done, and does not wait for that.
func (x GraphExec) Destroy() error {
	return check(cuGraphExecDestroy, cuGraphExecDestroy.Fast(uintptr(x)))
}
