package console

import (
	"net/url"
	"strconv"

	"github.com/gulobus/gulo/internal/display"
)

var notices = map[string]string{
	"released":        "Released the claim. The next retry will run, unless it meets another claim below.",
	"resolved":        "Marked the claim as done. Retries will be refused.",
	"forgot-handler":  "Forgot the handler. It gets no more deliveries.",
	"forgot-instance": "Forgot the instance.",
	"paused":          "Paused the queue. Within 2 seconds, no instance will start its messages.",
	"resumed":         "Resumed the queue.",
	"hastened":        "Made the message due.",
	"canceled":        "Canceled the message.",
	"aborted":         "Aborted the instance.",
	"skipped":         "Skipped the dead letter.",
}

// noticeOf words the result of a change. It never repeats text from the address, which anyone can write.
func noticeOf(query url.Values) string {
	count := func(name, noun string) string {
		n, _ := strconv.ParseUint(query.Get(name), 10, 31)
		return display.Plural(int(n), noun)
	}
	switch done := query.Get("done"); {
	case !query.Has("count"):
		return notices[done]
	case done == "replayed" && query.Has("left"):
		return "Replayed " + count("count", "dead letter") + ", and left " + count("left", "dead letter") + ": one that has expired is not replayed."
	case done == "replayed":
		return "Replayed " + count("count", "dead letter") + "."
	case done == "discarded":
		return "Discarded " + count("count", "dead letter") + "."
	case done == "erased":
		return "Erased " + count("count", "item") + ". What remains is counted below."
	default:
		return ""
	}
}
