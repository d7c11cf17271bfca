package fingerprint

import (
	"fmt"
	"math"
	"reflect"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

const (
	anyTypeURL protowire.Number = 1
	anyValue   protowire.Number = 2

	// maxAnyDepth is part of the encoding: an Any inside so many others counts
	// as it came. Unpacking copies the content at every level.
	maxAnyDepth = 8
)

func encodeMessage(e *encoder, v reflect.Value) error {
	e.tag(tagMessage)
	return e.sizedMessage(address(v).(proto.Message).ProtoReflect())
}

// messageName tells apart messages whose field numbers happen to agree.
func (e *encoder) messageName(v reflect.Value) {
	e.buf = appendSized(e.buf, tagMessageName, string(proto.MessageName(v.Interface().(proto.Message))))
}

func (e *encoder) sizedMessage(m protoreflect.Message) error {
	start := len(e.buf)
	err := e.message(m)
	if err != nil {
		return err
	}
	e.prefixLength(start)
	return nil
}

func (e *encoder) message(m protoreflect.Message) error {
	err := e.enter()
	if err != nil {
		return err
	}
	defer e.leave()

	first := len(e.members)
	m.Range(func(fd protoreflect.FieldDescriptor, v protoreflect.Value) bool {
		start := len(e.buf)
		err = e.messageField(m, fd, v)
		e.numberedMember(fd.Number(), start)
		return err == nil
	})
	if err != nil {
		return err
	}
	for unknown := m.GetUnknown(); len(unknown) > 0; {
		number, _, n := protowire.ConsumeField(unknown)
		if n < 0 {
			return fmt.Errorf("unknown fields of %s: %w", m.Descriptor().FullName(), protowire.ParseError(n))
		}
		start := len(e.buf)
		e.buf, unknown = append(e.buf, unknown[:n]...), unknown[n:]
		e.numberedMember(number, start)
	}
	e.sortMembers(first)
	return nil
}

func (e *encoder) numberedMember(number protowire.Number, start int) {
	e.members = append(e.members, member{number: int32(number), start: start, keyEnd: start, end: len(e.buf)})
}

func (e *encoder) messageField(m protoreflect.Message, fd protoreflect.FieldDescriptor, v protoreflect.Value) error {
	switch {
	case fd.IsMap():
		return e.messageMap(fd, v.Map())
	case fd.IsList():
		return e.messageList(fd, v.List())
	case fd.Number() == anyValue && fd.FullName() == "google.protobuf.Any.value" && e.anyDepth < maxAnyDepth:
		if content := unpack(m.Get(m.Descriptor().Fields().ByNumber(anyTypeURL)).String(), v.Bytes()); content != nil {
			e.anyDepth++
			defer func() { e.anyDepth-- }()
			e.buf = protowire.AppendTag(e.buf, anyValue, protowire.BytesType)
			return e.sizedMessage(content)
		}
	}
	return e.tagged(fd, v)
}

// unpack returns the content of an Any, or nil if this program cannot read it.
func unpack(typeURL string, value []byte) protoreflect.Message {
	t, err := protoregistry.GlobalTypes.FindMessageByURL(typeURL)
	if err != nil {
		return nil
	}
	content := t.New()
	if (proto.UnmarshalOptions{AllowPartial: true}).Unmarshal(value, content.Interface()) != nil {
		return nil
	}
	return content
}

func (e *encoder) messageMap(fd protoreflect.FieldDescriptor, entries protoreflect.Map) (err error) {
	first := len(e.members)
	entries.Range(func(key protoreflect.MapKey, v protoreflect.Value) bool {
		start := len(e.buf)
		e.buf = protowire.AppendTag(e.buf, fd.Number(), protowire.BytesType)
		content := len(e.buf)
		err = e.tagged(fd.MapKey(), key.Value())
		if err == nil {
			err = e.tagged(fd.MapValue(), v)
		}
		e.prefixLength(content)
		e.members = append(e.members, member{start: start, keyEnd: len(e.buf), end: len(e.buf)})
		return err == nil
	})
	if err == nil {
		e.sortMembers(first)
	}
	return err
}

func (e *encoder) messageList(fd protoreflect.FieldDescriptor, list protoreflect.List) error {
	if t := wireType(fd.Kind()); t == protowire.BytesType || t == protowire.StartGroupType {
		for i := range list.Len() {
			err := e.tagged(fd, list.Get(i))
			if err != nil {
				return err
			}
		}
		return nil
	}
	e.buf = protowire.AppendTag(e.buf, fd.Number(), protowire.BytesType)
	start := len(e.buf)
	for i := range list.Len() {
		e.buf = appendScalar(e.buf, fd.Kind(), list.Get(i))
	}
	e.prefixLength(start)
	return nil
}

// tagged writes one value of fd after its tag.
func (e *encoder) tagged(fd protoreflect.FieldDescriptor, v protoreflect.Value) error {
	e.buf = protowire.AppendTag(e.buf, fd.Number(), wireType(fd.Kind()))
	switch fd.Kind() {
	case protoreflect.MessageKind:
		return e.sizedMessage(v.Message())
	case protoreflect.GroupKind:
		err := e.message(v.Message())
		e.buf = protowire.AppendTag(e.buf, fd.Number(), protowire.EndGroupType)
		return err
	default:
		e.buf = appendScalar(e.buf, fd.Kind(), v)
		return nil
	}
}

func wireType(kind protoreflect.Kind) protowire.Type {
	switch kind {
	case protoreflect.StringKind, protoreflect.BytesKind, protoreflect.MessageKind:
		return protowire.BytesType
	case protoreflect.GroupKind:
		return protowire.StartGroupType
	case protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind, protoreflect.FloatKind:
		return protowire.Fixed32Type
	case protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind, protoreflect.DoubleKind:
		return protowire.Fixed64Type
	default:
		return protowire.VarintType
	}
}

func appendScalar(buf []byte, kind protoreflect.Kind, v protoreflect.Value) []byte {
	switch kind {
	case protoreflect.StringKind:
		return protowire.AppendString(buf, v.String())
	case protoreflect.BytesKind:
		return protowire.AppendBytes(buf, v.Bytes())
	case protoreflect.BoolKind:
		return protowire.AppendVarint(buf, protowire.EncodeBool(v.Bool()))
	case protoreflect.EnumKind:
		return protowire.AppendVarint(buf, uint64(v.Enum()))
	case protoreflect.Int32Kind, protoreflect.Int64Kind:
		return protowire.AppendVarint(buf, uint64(v.Int()))
	case protoreflect.Sint32Kind, protoreflect.Sint64Kind:
		return protowire.AppendVarint(buf, protowire.EncodeZigZag(v.Int()))
	case protoreflect.Fixed32Kind:
		return protowire.AppendFixed32(buf, uint32(v.Uint()))
	case protoreflect.Sfixed32Kind:
		return protowire.AppendFixed32(buf, uint32(v.Int()))
	case protoreflect.FloatKind:
		return protowire.AppendFixed32(buf, math.Float32bits(float32(v.Float())))
	case protoreflect.Fixed64Kind:
		return protowire.AppendFixed64(buf, v.Uint())
	case protoreflect.Sfixed64Kind:
		return protowire.AppendFixed64(buf, uint64(v.Int()))
	case protoreflect.DoubleKind:
		return protowire.AppendFixed64(buf, math.Float64bits(v.Float()))
	default: // Uint32Kind, Uint64Kind
		return protowire.AppendVarint(buf, v.Uint())
	}
}
