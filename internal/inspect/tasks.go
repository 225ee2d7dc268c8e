package inspect

// Encode and Decode convert a task's values as package workload does, whose codec sets them.
var (
	Encode func(what string, v any) ([]byte, error)
	Decode func(what string, data []byte, into any) error
)

// MemoryStore is a wrapper of a store in memory that, like that store, answers at once and loses no
// notice. A scheduler does not poll it, which would make days of fake time slow.
type MemoryStore interface{ WrapsMemoryStore() }
