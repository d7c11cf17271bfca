// Package fingerprint hashes a request by what it says, not by how it was
// spelled or which build bound it.
//
// Sums are stored with claims, so the encoding below is fixed for good: a
// change to it makes every live key look like a different request.
//
// # Encoding
//
// A sum is the SHA-256 of one value, encoded as follows. "Sized" means a
// uvarint length and then that many bytes.
//
//	n, t, f      null (a nil pointer, slice, map or interface), true, false
//	# sized      a number
//	s sized      a string, the output of MarshalText, a url.URL,
//	             or a time.Time as RFC 3339 in UTC
//	b sized      a byte slice
//	[ ... ]      the elements of a list
//	{ ... }      the name and value of each member, ordered by encoded name
//	h digest     the SHA-256 of a { ... } that is longer than 1,024 bytes
//	p sized      a parameter's name, such as "query:limit" or "header:x-region"
//	m sized      a protobuf message's full name, before a message in an interface
//	w sized      a protobuf message
//
// A number is exact decimal text with no leading or trailing zeros, then "e"
// and a power of ten unless that is zero: 1200 is "12e2", 0.5 is "5e-1" and
// either zero is "0". A float has the shortest digits that identify it, or is
// "NaN", "+Inf" or "-Inf". A JSON number whose exponent does not fit 32 bits
// is "~" and then its text as written. A json.Number that Gulo decoded into an
// interface counts as the nearest float64, which is what stored sums have.
//
// Pointers and interfaces stand for what they hold, and Go type names play no
// part. The output of MarshalJSON, and so a json.RawMessage, is encoded as the
// JSON value that it spells. Repeated JSON members are all kept, in their order.
//
// # Structs
//
// A field is named by its json tag, else by its path, query, header, form or
// cookie tag, else by its Go name. Embedded structs are flattened.
//
// An unset field is left out, so that adding one changes no sum. A field is
// unset when it is nil, when it equals its default tag, when it has no default
// and is zero, or when it is a struct whose fields are all unset. A pointer to
// zero and an empty slice or map are set.
//
// # Protobuf
//
// A message is written in its wire format, made canonical: populated fields in
// order of number, repeated scalars packed, and map entries ordered by their
// bytes. Unknown fields count, and take their place by number. A build that
// does not know a field therefore agrees with one that does, provided that the
// sender wrote that field in the same canonical way, as senders do for
// everything but maps. The content of an Any is made canonical if the program
// links its type, and otherwise counts as it came.
package fingerprint
