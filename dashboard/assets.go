package dashboard

import (
	"bytes"
	_ "embed"
	"fmt"
	"hash/crc32"
	"net/http"
	"time"
)

var (
	//go:embed static/style.css
	style []byte
	//go:embed static/live.js
	script []byte
	//go:embed static/icon.svg
	icon []byte

	assets = map[string]asset{
		"static/style.css": {"text/css; charset=utf-8", style},
		"static/live.js":   {"text/javascript; charset=utf-8", script},
		"static/icon.svg":  {"image/svg+xml", icon},
	}
)

type asset struct {
	contentType string
	content     []byte
}

func (a asset) serve(w http.ResponseWriter, r *request) error {
	w.Header().Set("Content-Type", a.contentType)
	w.Header().Set("Cache-Control", "no-cache")
	w.Header().Set("ETag", fmt.Sprintf(`"%08x"`, crc32.ChecksumIEEE(a.content)))
	http.ServeContent(w, r.Request, "", time.Time{}, bytes.NewReader(a.content))
	return nil
}
