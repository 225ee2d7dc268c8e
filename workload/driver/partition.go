package driver

// PartitionSeparator stands between a queue's name and a partition's in the name of an entry. Neither
// can contain it.
const PartitionSeparator = "\x1f"

// PartitionKey names the entry of a partition.
func PartitionKey(queue, partition string) EntryKey {
	return EntryKey{PartitionSpace, queue + PartitionSeparator + partition}
}

// PartitionQuery asks for the front of a partition. However many tasks wait behind that, the answer
// costs the same.
type PartitionQuery struct {
	Queue, Partition string
	Ordered          bool // see Partition.Waiting
	Limit            int  // at least 1
}

// Partition is the front of a partition, all as it was at one moment. Its records have no parts, but as
// Waiting says.
type Partition struct {
	Entry  Entry    // with its key, and Version 0 if there is none
	Active []Record // all that are Ready or Running, in any order

	// Waiting holds other Queued records, in any order. For an Ordered query, they are the Limit with
	// the lowest Position, whatever their reason, and each has its Payload if that has at most SmallBytes.
	// Otherwise they are the first Limit of each kind among the Held, by highest Priority and then lowest Position.
	Waiting []Record
}
