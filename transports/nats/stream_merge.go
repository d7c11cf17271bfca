package gulonats

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/nats-io/nats.go/jetstream"
)

// streamChange is a stream's configuration on its way to holding what the options give.
type streamChange struct {
	settings settings
	// changed names the settings that were altered, and leftAlone words each difference that stays.
	changed, leftAlone []string
}

func (c *streamChange) set(name string, value json.RawMessage) {
	if !sameJSON(c.settings[name], value) {
		c.settings[name], c.changed = value, append(c.changed, name)
	}
}

func (c *streamChange) leave(format string, args ...any) {
	c.leftAlone = append(c.leftAlone, fmt.Sprintf(format, args...))
}

// subjectsOf applies the server's default.
func subjectsOf(config jetstream.StreamConfig) []string {
	if len(config.Subjects) == 0 && config.Mirror == nil && len(config.Sources) == 0 {
		return []string{config.Name}
	}
	return config.Subjects
}

func (c *streamChange) addSubjects(given []string) {
	before := setting[[]string](c.settings, "subjects")
	subjects := before
	for _, subject := range uncovered(given, before) {
		others := uncovered(subjects, []string{subject})
		clash := slices.IndexFunc(others, func(other string) bool { return overlap(other, subject) })
		if clash >= 0 {
			c.leave("%s cannot be added, since it partly overlaps %s: give a subject that covers both", subject, others[clash])
			continue
		}
		subjects = union(subjects, []string{subject})
	}
	if !slices.Equal(subjects, before) {
		c.set("subjects", toJSON(subjects))
	}
	if others := uncovered(subjects, given); len(others) > 0 {
		c.leave("it also takes the subjects %v", others)
	}
}

// addSettings applies what config gives, unless the stream would then keep or take less.
func (c *streamChange) addSettings(config jetstream.StreamConfig) {
	given := givenSettings(config)
	for _, name := range slices.Sorted(maps.Keys(given)) {
		value, current := given[name], c.settings[name]
		switch name {
		case "name", "subjects":
		case "metadata", "consumer_limits":
			c.addMembers(name, setting[settings](given, name))
		case "sources":
			c.addSources(setting[[]settings](given, name))
		default:
			if mayChange(name, c.settings, given) {
				c.set(name, value)
			} else if !includes(current, value) {
				c.leave("%s is %s, and the options give %s", name, current, value)
			}
		}
	}
}

func mayChange(name string, current, given settings) bool {
	has, wants := setting[int64](current, name), setting[int64](given, name)
	switch name {
	case "max_age", "max_bytes", "max_consumers", "max_msgs", "max_msgs_per_subject", "max_msg_size": // up to 0 is no limit
		return has > 0 && (wants > has || wants < 0)
	case "duplicate_window", "num_replicas":
		return wants > has
	case "retention", "storage", "mirror", "first_seq", "persist_mode": // fixed, or a change would drop messages
		return false
	default:
		return true
	}
}

func (c *streamChange) addMembers(name string, given settings) {
	members := settings{}
	maps.Copy(members, setting[settings](c.settings, name))
	maps.Copy(members, given)
	c.set(name, toJSON(members))
}

func (c *streamChange) addSources(given []settings) {
	sources := setting[[]settings](c.settings, "sources")
	before := sources
	for _, source := range given {
		name := setting[string](source, "name")
		sameName := func(other settings) bool { return setting[string](other, "name") == name }
		switch {
		case !slices.ContainsFunc(before, sameName):
			sources = append(sources, source)
			c.set("sources", toJSON(sources))
		case !slices.ContainsFunc(before, func(other settings) bool { return includes(toJSON(other), toJSON(source)) }):
			c.leave("its source %s differs from the one in the options", name)
		}
	}
}

// givenSettings leaves out the fields that have their zero value.
func givenSettings(config jetstream.StreamConfig) settings {
	var given, zero settings
	_ = json.Unmarshal(toJSON(config), &given)
	_ = json.Unmarshal(toJSON(jetstream.StreamConfig{}), &zero)
	maps.DeleteFunc(given, func(name string, value json.RawMessage) bool { return bytes.Equal(value, zero[name]) })
	return given
}

// includes is sameJSON, but lets the server add members to an object.
func includes(current, given json.RawMessage) bool {
	var has, wants settings
	err := json.Unmarshal(given, &wants)
	if err != nil {
		return sameJSON(current, given)
	}
	_ = json.Unmarshal(current, &has)
	for name, value := range wants {
		if !includes(has[name], value) {
			return false
		}
	}
	return true
}

func sameJSON(first, second json.RawMessage) bool {
	var x, y any
	_, _ = json.Unmarshal(first, &x), json.Unmarshal(second, &y)
	return reflect.DeepEqual(x, y)
}
