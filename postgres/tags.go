package postgres

import (
	"crypto/sha256"
	"encoding/binary"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/belfry-go/belfry/workload/driver"
)

// A tag is a hash of a task's partition, its parent or one pair of its metadata. The table
// belfry_task_tags finds tasks by them. The functions of migration 3 give the same tags, for the
// tasks that an older release has inserted and for those that are deleted.

func tag(name, value string) int64 {
	sum := sha256.Sum256([]byte(name + "\x00" + value))
	return int64(binary.BigEndian.Uint64(sum[:]))
}

// withoutNULs gives different text for different text, and none with a NUL, which SQL cannot hold.
var withoutNULs = strings.NewReplacer("\x00", "\x01\x01", "\x01", "\x01\x02")

// asStored returns a metadata's key or value as SQL reads it from the stored JSON.
func asStored(text string) string {
	return withoutNULs.Replace(string([]rune(text))) // JSON too has U+FFFD for each invalid byte
}

func appendTags(tags []int64, partition string, parent driver.TaskID, metadata map[string]string) []int64 {
	if partition != "" {
		tags = append(tags, tag("partition", partition))
	}
	if parent != "" {
		tags = append(tags, tag("parent", string(parent)))
	}
	for key, value := range metadata {
		tags = append(tags, tag("metadata "+asStored(key), asStored(value)))
	}
	return tags
}

// tagRows returns the columns of belfry_task_tags for the records.
func tagRows(records []*record) (tags pgtype.FlatArray[int64], tasks pgtype.FlatArray[pgtype.UUID]) {
	var spec *driver.Spec // neighbours mostly share it
	var ofSpec []int64
	for _, r := range records {
		if r.Spec != spec && r.Spec != nil {
			ofSpec = appendTags(ofSpec[:0], "", "", r.Spec.Metadata)
		}
		spec = r.Spec
		tags = appendTags(tags, r.Partition, r.Parent, nil)
		if spec != nil {
			tags = append(tags, ofSpec...)
		}
		for len(tasks) < len(tags) {
			tasks = append(tasks, uuid(r.ID))
		}
	}
	return tags, tasks
}
