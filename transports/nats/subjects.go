package gulonats

import (
	"slices"
	"strings"
)

// everySubject is the filter that an empty list of filters stands for.
const everySubject = ">"

// overlap reports whether some subject matches both filters.
func overlap(first, second string) bool {
	x, y := strings.Split(first, "."), strings.Split(second, ".")
	for i := range min(len(x), len(y)) {
		if x[i] == ">" || y[i] == ">" {
			return true
		}
		if x[i] != y[i] && x[i] != "*" && y[i] != "*" {
			return false
		}
	}
	return len(x) == len(y)
}

// covers reports whether wide matches every subject that narrow does.
func covers(wide, narrow string) bool {
	x, y := strings.Split(wide, "."), strings.Split(narrow, ".")
	for i := range min(len(x), len(y)) {
		if x[i] == ">" {
			return true
		}
		if y[i] == ">" || (x[i] != y[i] && x[i] != "*") {
			return false
		}
	}
	return len(x) == len(y)
}

// uncovered returns those of wanted that no one of filters covers.
func uncovered(wanted, filters []string) []string {
	return slices.DeleteFunc(slices.Clone(wanted), func(subject string) bool {
		return slices.ContainsFunc(filters, func(filter string) bool { return covers(filter, subject) })
	})
}

// union adds filters to others. None in the result covers another, which the server would refuse.
func union(filters, added []string) []string {
	for _, filter := range added {
		if len(uncovered([]string{filter}, filters)) > 0 {
			filters = append(uncovered(filters, []string{filter}), filter)
		}
	}
	return filters
}

func orEverySubject(filters []string) []string {
	if len(filters) == 0 {
		return []string{everySubject}
	}
	return filters
}
