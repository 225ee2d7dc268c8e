package inspect

// Encode and Decode convert a task's values as package workload does, whose codec sets them.
var (
	Encode func(what string, v any) ([]byte, error)
	Decode func(what string, data []byte, into any) error
)
