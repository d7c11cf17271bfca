package cronspec

import (
	"slices"
	"strconv"
	"strings"
)

const lastSunday = 7

var weekdays = []string{"sun", "mon", "tue", "wed", "thu", "fri", "sat"}

// withSundayAsZero rewrites the days of the week for the parser, which knows only 0 to 6.
func withSundayAsZero(expression string) string {
	fields := strings.Fields(expression)
	if len(fields) < 5 || strings.HasPrefix(expression, "@") {
		return expression
	}
	items := strings.Split(fields[len(fields)-1], ",")
	for i, item := range items {
		items[i] = listDaysToSunday(item)
	}
	fields[len(fields)-1] = strings.Join(items, ",")
	return strings.Join(fields, " ")
}

// listDaysToSunday turns an item that ends the week, such as "7", "1-7/2" or
// "fri-sun", into a list. It leaves any other for the parser to read or refuse.
func listDaysToSunday(item string) string {
	days, stepText, hasStep := strings.Cut(item, "/")
	firstText, lastText, isRange := strings.Cut(days, "-")
	if !isRange {
		lastText = firstText
	}
	first, step := weekday(firstText), 1
	if hasStep {
		step, _ = strconv.Atoi(stepText) // 0 if it is no number
	}
	endsTheWeek := weekday(lastText) == lastSunday || (first > 0 && strings.EqualFold(lastText, "sun"))
	if !endsTheWeek || first < 0 || first > lastSunday || step < 1 {
		return item
	}
	var list []string
	for day := first; day <= lastSunday; day += min(step, lastSunday+1) {
		list = append(list, strconv.Itoa(day%lastSunday))
	}
	return strings.Join(list, ",")
}

// weekday reads a day's number or name, and returns -1 for anything else.
func weekday(text string) int {
	day, err := strconv.Atoi(text)
	if err != nil {
		return slices.Index(weekdays, strings.ToLower(text))
	}
	return day
}
