package cudnn

import (
	"testing"

	"github.com/kiln/kiln/internal/nv/nvtest"
)

func TestHeader(t *testing.T) {
	values := map[string]any{
		"CUDNN_STATUS_NOT_SUPPORTED": statusNotSupported,
		"CUDNN_DATA_FLOAT":           F32,
		"CUDNN_DATA_DOUBLE":          F64,
		"CUDNN_DATA_HALF":            F16,
		"CUDNN_DATA_BFLOAT16":        BF16,
		"CUDNN_DATA_INT32":           i32,
		"CUDNN_DATA_INT64":           i64,
		"CUDNN_DATA_BOOLEAN":         boolean,

		"sizeof(cudnnDataType_t)":             4,
		"sizeof(cudnnBackendNumericalNote_t)": 4,
	}
	for _, c := range constants {
		values[c.name] = c.value
	}
	functions := append(procs.Names(), cudartVersionFunction)
	nvtest.ABI{Header: "cudnn.h", Functions: functions, Values: values}.Check(t)
}
