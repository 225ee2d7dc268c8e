package sqlstore

import "sync"

// Shape is all that the text of a statement depends on, if that is put together from parts.
type Shape interface {
	comparable
	Compose() string
}

var composed sync.Map // the text of each shape

// TextOf returns the text of a shape, which it composes only once.
func TextOf[S Shape](shape S) string {
	text, ok := composed.Load(shape)
	if !ok {
		text = shape.Compose()
		composed.Store(shape, text)
	}
	return text.(string)
}
