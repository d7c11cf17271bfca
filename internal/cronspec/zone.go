package cronspec

import (
	"encoding/binary"
	"fmt"
	"strings"
	"time"
)

// describedYears is how far ahead Offsets looks. The next start describes the zone afresh.
const describedYears = 5

const offsetLayout = "-07:00:00"

// Offsets describes a zone whose name would mislead another machine, such as Local or a fixed zone,
// and is empty for any other. It lists the offset from UTC, and then each change as a time and the new offset.
func Offsets(zone *time.Location) string {
	own := listOffsets(zone)
	named, err := time.LoadLocation(zone.String())
	if err == nil && zone.String() != "" && named != time.Local && listOffsets(named) == own {
		return ""
	}
	return own
}

func listOffsets(zone *time.Location) string {
	at := time.Date(time.Now().UTC().Year(), time.January, 1, 0, 0, 0, 0, time.UTC).In(zone)
	limit, words := at.AddDate(describedYears, 0, 0), []string{at.Format(offsetLayout)}
	for end := offsetEnd(at); !end.IsZero() && end.Before(limit); end = offsetEnd(end) {
		if offset := end.Format(offsetLayout); offset != words[len(words)-1] {
			words = append(words, end.UTC().Format(time.RFC3339), offset)
		}
	}
	return strings.Join(words, " ")
}

// Zone returns the zone with that name and [Offsets]. It fails if they do not say which zone is meant.
func Zone(name, offsets string) (*time.Location, error) {
	if offsets == "" && name == "Local" {
		return nil, fmt.Errorf("the zone %q is known only to the instance that has it", name)
	}
	if offsets == "" {
		return time.LoadLocation(name)
	}
	var changes, order, kinds []byte
	for i, word := range strings.Fields(offsets) {
		parsed, err := time.Parse([...]string{offsetLayout, time.RFC3339}[i%2], word)
		if err != nil {
			return nil, err
		}
		if _, offset := parsed.Zone(); i%2 == 0 {
			kinds = append(binary.BigEndian.AppendUint32(kinds, uint32(offset)), 0, 0)
		} else {
			changes, order = binary.BigEndian.AppendUint32(changes, uint32(parsed.Unix())), append(order, byte(i/2+1))
		}
	}
	// The time package takes changing offsets only as a TZif file, which RFC 8536 describes.
	file := append([]byte("TZif"), make([]byte, 16+3*4)...)
	for _, count := range []int{len(order), len(kinds) / 6, 1} {
		file = binary.BigEndian.AppendUint32(file, uint32(count))
	}
	return time.LoadLocationFromTZData(name, append(append(append(append(file, changes...), order...), kinds...), 0))
}
