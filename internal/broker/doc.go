// Package broker holds what the transports of message brokers share.
//
// On the way out, [Encode] gives an envelope's headers, a [Budget] bounds the
// bytes in flight, and [Outage], [Rejected] and [Refused] tell the bus what a
// failure means. On the way in, a transport supplies a [Source], and a
// [Listener] stores each of its messages before it acknowledges it.
package broker
