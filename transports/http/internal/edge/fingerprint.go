package edge

import (
	"bytes"
	"crypto/sha256"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/gulobus/gulo/internal/fingerprint"
)

// Every sum made here is stored data: a change makes live keys look like different requests.

// ByteOrderMark is what some Windows tools put before UTF-8. RFC 8259 lets a JSON parser ignore it.
var ByteOrderMark = []byte("\uFEFF")

// Fingerprint hashes a request's actual path and its sorted query, with the
// sums of what was bound from it and of its raw body. Either sum may be absent.
func Fingerprint(u *url.URL, bound, body []byte) [32]byte {
	return fingerprint.Of([]byte(canonicalPath(u)), []byte(canonicalQuery(u.RawQuery)), bound, body)
}

// canonicalPath escapes each segment in one way, which keeps an escaped slash apart from a real one.
func canonicalPath(u *url.URL) string {
	path := u.EscapedPath()
	if !strings.Contains(path, "%") {
		return path
	}
	segments := strings.Split(path, "/")
	for i, segment := range segments {
		segment, _ = url.PathUnescape(segment) // EscapedPath returns only valid escapes
		segments[i] = segmentEscaper.Replace(segment)
	}
	return strings.Join(segments, "/")
}

var segmentEscaper = strings.NewReplacer("%", "%25", "/", "%2F")

// canonicalQuery sorts by name, and keeps the order of one name's values. A malformed query counts as it came.
func canonicalQuery(query string) string {
	if query == "" {
		return ""
	}
	values, err := url.ParseQuery(query)
	if err != nil {
		return query
	}
	return values.Encode()
}

// BodySum hashes a raw body: JSON by its value, a form by its fields if
// compareForms is set and otherwise not at all, and anything else by its bytes.
// So does a body that is not what its content type says.
func BodySum(r *http.Request, body []byte, compareForms bool) []byte {
	mediaType := MediaType(r)
	switch {
	case IsJSON(mediaType):
		if sum, err := fingerprint.JSON(bytes.TrimPrefix(body, ByteOrderMark)); err == nil {
			return labeled("json", sum[:])
		}
	case IsForm(mediaType) && !compareForms:
		return nil
	case IsForm(mediaType) && len(body) == 0 && r.MultipartForm != nil: // other middleware has parsed it
		if sum, err := FormSum(r.MultipartForm); err == nil {
			return sum
		}
	case IsForm(mediaType) && len(body) == 0:
		sum, _ := FormSum(&multipart.Form{Value: r.PostForm}) // only files can fail
		return sum
	case IsForm(mediaType):
		if form, err := ParseForm(r, body); err == nil {
			if sum, err := FormSum(form); err == nil {
				return sum
			}
		}
	}
	return labeled("bytes", body)
}

func labeled(label string, content []byte) []byte {
	sum := sha256.Sum256(content)
	return append([]byte(label), sum[:]...)
}

// ParseForm reads either kind of form. Its files stay in memory, so there is nothing to close or remove.
func ParseForm(r *http.Request, body []byte) (*multipart.Form, error) {
	if MediaType(r) != MultipartType {
		values, err := url.ParseQuery(string(body))
		return &multipart.Form{Value: values}, err
	}
	_, parameters, err := mime.ParseMediaType(r.Header.Get("Content-Type"))
	if err != nil {
		return nil, err
	}
	return multipart.NewReader(bytes.NewReader(body), parameters["boundary"]).ReadForm(int64(len(body)))
}

// FormSum hashes a form's values, and its files' names, types and content.
// The boundary and the order of different fields play no part.
func FormSum(form *multipart.Form) ([]byte, error) {
	parts := [][]byte{[]byte(url.Values(form.Value).Encode())}
	for _, name := range slices.Sorted(maps.Keys(form.File)) {
		for _, header := range form.File[name] {
			content, err := fileSum(header)
			if err != nil {
				return nil, err
			}
			parts = append(parts, []byte(name), []byte(header.Filename), []byte(header.Header.Get("Content-Type")), content)
		}
	}
	sum := fingerprint.Of(parts...)
	return labeled("form", sum[:]), nil
}

func fileSum(header *multipart.FileHeader) ([]byte, error) {
	file, err := header.Open()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	return hash.Sum(nil), err
}
