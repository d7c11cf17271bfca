// Package edge holds what typed endpoints and the plain middleware do alike:
// know the caller, fingerprint a request, store a response and word a refusal.
package edge

import (
	"encoding/binary"
	"net/http"
	"strconv"
)

// ReplayedHeader marks the answer to a request that did not run, because an earlier one had.
const ReplayedHeader = "Idempotent-Replayed"

const responseVersion = 1

// Response is a success, as much of it as a replay restores.
type Response struct {
	Status int
	Fields []Field
	Body   []byte
}

// Field is one value of a header, whose name is in canonical form.
type Field struct{ Name, Value string }

// noContentType is stored for a route that set the header to nil, which keeps net/http from guessing a type.
var noContentType = Field{"Content-Type", ""}

// Encode returns the stored form: a version byte, the status, the number of
// fields, each field's name and value after their lengths, and then the body.
// Numbers are uvarints. A build must go on reading every version that an earlier one wrote.
func (r Response) Encode() []byte {
	stored := append(make([]byte, 0, 128+len(r.Body)), responseVersion)
	stored = binary.AppendUvarint(stored, uint64(r.Status))
	stored = binary.AppendUvarint(stored, uint64(len(r.Fields)))
	for _, field := range r.Fields {
		stored = append(binary.AppendUvarint(stored, uint64(len(field.Name))), field.Name...)
		stored = append(binary.AppendUvarint(stored, uint64(len(field.Value))), field.Value...)
	}
	return append(stored, r.Body...)
}

// DecodeResponse reads what Encode wrote. It reports false for anything else, such as a later build's version.
func DecodeResponse(stored []byte) (Response, bool) {
	if len(stored) == 0 || stored[0] != responseVersion {
		return Response{}, false
	}
	d := decoder{rest: stored[1:]}
	r := Response{Status: int(d.number())}
	for fields := d.number(); fields > 0 && !d.broken; fields-- {
		r.Fields = append(r.Fields, Field{Name: d.text(), Value: d.text()})
	}
	r.Body = d.rest
	return r, !d.broken && (IsSuccess(r.Status) || isRedirect(r.Status))
}

type decoder struct {
	rest   []byte
	broken bool
}

func (d *decoder) number() uint64 {
	number, size := binary.Uvarint(d.rest)
	if size <= 0 {
		d.broken = true
		return 0
	}
	d.rest = d.rest[size:]
	return number
}

func (d *decoder) text() string {
	size := d.number()
	if size > uint64(len(d.rest)) {
		d.broken = true
		return ""
	}
	text := string(d.rest[:size])
	d.rest = d.rest[size:]
	return text
}

// Write sends the response. Its fields replace any headers of the same names.
func (r Response) Write(w http.ResponseWriter, replayed bool) {
	header := w.Header()
	for _, field := range r.Fields {
		delete(header, field.Name)
	}
	for _, field := range r.Fields {
		header[field.Name] = append(header[field.Name], field.Value)
		if field == noContentType {
			header[field.Name] = nil
		}
	}
	if replayed {
		header[ReplayedHeader] = []string{"true"}
	}
	w.WriteHeader(r.Status)
	if len(r.Body) > 0 {
		_, _ = w.Write(r.Body) // it fails only if the client has gone
	}
}

// IsSuccess reports whether status is a 2xx.
func IsSuccess(status int) bool { return status >= 200 && status < 300 }

// isRedirect reports whether status is one with which a route may send a browser on after a form's success.
func isRedirect(status int) bool { return status == http.StatusFound || status == http.StatusSeeOther }

// HasBody reports whether a response with this status may have a body.
func HasBody(status int) bool {
	return status != http.StatusNoContent && status != http.StatusResetContent
}

// IsSafe reports whether method changes nothing, and so is never guarded.
func IsSafe(method string) bool {
	return method == http.MethodGet || method == http.MethodHead || method == http.MethodOptions
}

// StatusText is http.StatusText, with words for every status.
func StatusText(status int) string {
	if text := http.StatusText(status); text != "" {
		return text
	}
	return "Status " + strconv.Itoa(status)
}
