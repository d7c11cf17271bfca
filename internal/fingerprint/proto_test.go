package fingerprint_test

import (
	"encoding/binary"
	"fmt"
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/gulobus/gulo/internal/fingerprint"
)

func TestAMessageWithAMapAlwaysHasOneSum(t *testing.T) {
	message := &structpb.Struct{Fields: map[string]*structpb.Value{}}
	for i := range 20 {
		message.Fields[fmt.Sprint(i)] = structpb.NewNumberValue(float64(i))
	}
	type request struct {
		Plain  *structpb.Struct
		Packed *anypb.Any
	}
	sums := map[fingerprint.Sum]bool{}
	for range 100 {
		packed, err := anypb.New(message) // in whatever order the map gives
		require.NoError(t, err)
		sums[sumOf(t, request{message, packed})] = true
	}
	assert.Len(t, sums, 1)
}

func TestABuildThatLacksAFieldAgreesWithOneThatHasIt(t *testing.T) {
	for _, known := range []proto.Message{
		protodesc.ToFileDescriptorProto(structpb.File_google_protobuf_struct_proto),
		&descriptorpb.SourceCodeInfo_Location{Path: []int32{1, -2, 300}, LeadingDetachedComments: []string{"a", ""}},
		wrapperspb.Double(1.5), wrapperspb.Float(1.5), wrapperspb.Int64(-1), wrapperspb.UInt64(1 << 63),
		wrapperspb.Bool(true), wrapperspb.Bytes([]byte{0}),
		&anypb.Any{TypeUrl: "example.com/not.Linked", Value: []byte{1, 2}},
	} {
		wire, err := proto.Marshal(known)
		require.NoError(t, err)
		old, dynamic := new(emptypb.Empty), dynamicpb.NewMessage(known.ProtoReflect().Descriptor())
		require.NoError(t, proto.Unmarshal(wire, old))
		require.NoError(t, proto.Unmarshal(wire, dynamic))

		assert.Equal(t, sumOf(t, known), sumOf(t, old), "%T", known)
		assert.Equal(t, sumOf(t, known), sumOf(t, dynamic), "%T", known)
		assert.NotEqual(t, sumOf(t, new(emptypb.Empty)), sumOf(t, old), "unknown fields must count")
	}
}

// sint, fixed and group fields appear in no well-known type.
func TestEveryRemainingKindKeepsItsWireForm(t *testing.T) {
	const wire = "\x08\x03" + "\x15\x01\x00\x00\x00" + "\x1d\xff\xff\xff\xff" + "\x21\x01\x00\x00\x00\x00\x00\x00\x00" +
		"\x29\xff\xff\xff\xff\xff\xff\xff\xff" + "\x33\x08\x01\x34"
	message := &descriptorpb.DescriptorProto{Name: new("M"), NestedType: []*descriptorpb.DescriptorProto{{Name: new("F6")}}}
	for i, kind := range []string{"SINT64", "FIXED32", "SFIXED32", "FIXED64", "SFIXED64", "GROUP"} {
		message.Field = append(message.Field, &descriptorpb.FieldDescriptorProto{
			Name: new(fmt.Sprint("f", i+1)), Number: new(int32(i + 1)),
			Type: new(descriptorpb.FieldDescriptorProto_Type(descriptorpb.FieldDescriptorProto_Type_value["TYPE_"+kind])),
		})
	}
	message.Field[5].TypeName = new(".M.F6")
	file, err := protodesc.NewFile(&descriptorpb.FileDescriptorProto{Name: new("m.proto"), MessageType: []*descriptorpb.DescriptorProto{message}}, nil)
	require.NoError(t, err)
	decoded := dynamicpb.NewMessage(file.Messages().Get(0))
	require.NoError(t, proto.Unmarshal([]byte(wire), decoded))
	require.Empty(t, decoded.GetUnknown())

	assert.Equal(t, digest(string(binary.AppendUvarint([]byte("w"), uint64(len(wire))))+wire), sumOf(t, decoded))
}

func TestMessagesOfTwoTypesInAnInterfaceDiffer(t *testing.T) {
	type request struct{ Payload proto.Message }
	assert.NotEqual(t, sumOf(t, request{wrapperspb.Int64(1)}), sumOf(t, request{wrapperspb.Bool(true)}))
}

func TestACyclicMessageIsAnError(t *testing.T) {
	list := new(structpb.ListValue)
	list.Values = append(list.Values, structpb.NewListValue(list))
	hash, err := fingerprint.For(reflect.TypeOf(list))
	require.NoError(t, err)
	_, err = hash(list)
	assert.ErrorContains(t, err, "cyclic")
}
