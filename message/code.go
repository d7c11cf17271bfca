package message

// Code is the kind of an [Error]. Choose it by what the caller should do next:
// each transport maps it to a status of its own. Its names and numbers are
// gRPC's. The zero Code is not a success, and is answered as [Unknown].
type Code uint8

// The codes. A transport answers any other value as Unknown.
const (
	Canceled           Code = iota + 1 // the caller gave up
	Unknown                            // a failure of no known kind
	InvalidArgument                    // the request is wrong whatever the state
	DeadlineExceeded                   // time ran out
	NotFound                           // something that the request names does not exist
	AlreadyExists                      // something that the request creates exists
	PermissionDenied                   // the caller is known, and not allowed
	ResourceExhausted                  // a quota or size limit was passed
	FailedPrecondition                 // the state must change before a retry can work
	Aborted                            // a conflict with concurrent work
	OutOfRange                         // a position past the valid range
	Unimplemented                      // nothing handles the request
	Internal                           // a fault of the service
	Unavailable                        // a passing outage; a retry may work
	DataLoss                           // stored data is lost or corrupt
	Unauthenticated                    // the caller is not known
)

var codeNames = [...]string{
	Canceled:           "CANCELLED",
	Unknown:            "UNKNOWN",
	InvalidArgument:    "INVALID_ARGUMENT",
	DeadlineExceeded:   "DEADLINE_EXCEEDED",
	NotFound:           "NOT_FOUND",
	AlreadyExists:      "ALREADY_EXISTS",
	PermissionDenied:   "PERMISSION_DENIED",
	ResourceExhausted:  "RESOURCE_EXHAUSTED",
	FailedPrecondition: "FAILED_PRECONDITION",
	Aborted:            "ABORTED",
	OutOfRange:         "OUT_OF_RANGE",
	Unimplemented:      "UNIMPLEMENTED",
	Internal:           "INTERNAL",
	Unavailable:        "UNAVAILABLE",
	DataLoss:           "DATA_LOSS",
	Unauthenticated:    "UNAUTHENTICATED",
}

// String returns the code's UPPER_SNAKE name, such as "NOT_FOUND". It
// returns "UNKNOWN" for zero, and for any other value that is not a code.
func (c Code) String() string {
	if c == 0 || int(c) >= len(codeNames) {
		c = Unknown
	}
	return codeNames[c]
}
