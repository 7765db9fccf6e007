package protosum_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/idem/idem/idemgrpc/internal/protosum"
	"github.com/idem/idem/internal/testkit"
)

const schema = `name: "order.proto" package: "sums" dependency: "google/protobuf/any.proto"
message_type {
	name: "Order"
	field {name: "card" number: 1 type: TYPE_STRING oneof_index: 0}
	field {name: "cash" number: 2 type: TYPE_STRING oneof_index: 0}
	field {name: "amount" number: 3 type: TYPE_INT64}
	field {name: "rate" number: 4 type: TYPE_DOUBLE}
	field {name: "weights" number: 5 type: TYPE_FLOAT label: LABEL_REPEATED options {packed: true}}
	field {name: "tags" number: 6 type: TYPE_STRING label: LABEL_REPEATED}
	field {name: "stock" number: 7 type: TYPE_MESSAGE type_name: ".sums.Order.StockEntry" label: LABEL_REPEATED}
	field {name: "extra" number: 8 type: TYPE_MESSAGE type_name: ".google.protobuf.Any"}
	field {name: "gift" number: 9 type: TYPE_GROUP type_name: ".sums.Order.Gift"}
	field {name: "parts" number: 40 type: TYPE_MESSAGE type_name: ".sums.Order" label: LABEL_REPEATED}
	nested_type {name: "StockEntry" options {map_entry: true} field {name: "key" number: 1 type: TYPE_STRING} field {name: "value" number: 2 type: TYPE_INT32}}
	nested_type {name: "Gift" field {name: "order" number: 1 type: TYPE_MESSAGE type_name: ".sums.Order"}}
	oneof_decl {name: "payment"}
	extension_range {start: 100 end: 200}
}
extension {name: "refund" number: 100 type: TYPE_MESSAGE type_name: ".sums.Order" extendee: ".sums.Order"}`

var orderType = func() protoreflect.MessageType {
	var described descriptorpb.FileDescriptorProto
	testkit.Check(prototext.Unmarshal([]byte(schema), &described))
	file := testkit.Must(protodesc.NewFile(&described, protoregistry.GlobalFiles))
	order := dynamicpb.NewMessageType(file.Messages().Get(0))
	testkit.Check(protoregistry.GlobalTypes.RegisterMessage(order))
	testkit.Check(protoregistry.GlobalTypes.RegisterExtension(dynamicpb.NewExtensionType(file.Extensions().Get(0))))
	return order
}()

func order(text string) proto.Message {
	message := orderType.New().Interface()
	testkit.Check(prototext.Unmarshal([]byte(text), message))
	return message
}

func decoded(encoded []byte) proto.Message {
	message := orderType.New().Interface()
	testkit.Check(proto.Unmarshal(encoded, message))
	return message
}

var summer protosum.Summer // shared, as nothing of one message may reach the next

func sum(message proto.Message) [sha256.Size]byte { return testkit.Must(summer.Sum("/m", message)) }

func TestTheCanonicalFormIsPinned(t *testing.T) {
	message := order(`card: "v" amount: 300 rate: nan weights: [-0.0, nan] tags: ["b", "a"]
		stock {key: "aa" value: 1} stock {key: "b" value: 2} extra {type_url: "t/sums.Order" value: "\x18\x07\x18\x01\x0a\x00"}
		Gift {order {amount: 1 cash: ""}} parts {} [sums.refund] {amount: 2}`)
	message.ProtoReflect().SetUnknown([]byte{0x50, 0x05})
	canonical := "022f6d" + "0a0176" + "18ac02" + "21000000000000f87f" + "2a08000000800000c07f" + "320162320161" +
		"3a050a016210023a060a0261611001" + "42140a0c" + hex.EncodeToString([]byte("t/sums.Order")) + "12040a001801" +
		"4b0a04120018014c" + "5005" + "c20200" + "a206021802"
	if sum(message) != sha256.Sum256(testkit.Must(hex.DecodeString(canonical))) {
		t.Error("the canonical form has changed: retries of stored calls would be refused")
	}
}

func TestWhatDiffersInMeaningDiffers(t *testing.T) {
	seen := map[[sha256.Size]byte]string{testkit.Must(summer.Sum("/other", order(""))): "another method"}
	for _, text := range []string{
		``, `amount: 0`, `card: ""`, `cash: ""`, `rate: 0`, `rate: -0.0`, `rate: nan`, `rate: inf`, `parts {}`, `parts {} parts {}`, `parts {parts {}}`,
		`tags: ["a", "b"]`, `tags: ["b", "a"]`, `tags: "ab"`, `Gift {}`, `[sums.refund] {}`, `[sums.refund] {amount: 1}`,
		`stock {key: "a" value: 1} stock {key: "b" value: 2}`, `stock {key: "a" value: 2} stock {key: "b" value: 1}`,
		`extra {}`, `extra {type_url: "t/x" value: "1"}`, `extra {type_url: "t/x" value: "2"}`, `extra {type_url: "t/y" value: "2"}`,
		`extra {type_url: "t/sums.Order" value: "\xff"}`, `extra {type_url: "t/sums.Order" value: "\xfe"}`,
		`extra {type_url: "t/sums.Order" value: "\x0a\x00\x12\x00"}`, `extra {type_url: "t/sums.Order" value: "\x12\x00\x0a\x00"}`,
	} {
		if other, taken := seen[sum(order(text))]; taken {
			t.Errorf("%q matches %q", text, other)
		}
		seen[sum(order(text))] = text
	}
}

func TestAServerThatLacksAFieldAgreesWithOneThatHasIt(t *testing.T) {
	encoded := []byte("\x32\x01b\x18\x07\xc2\x02\x02\x18\x01\x32\x01a\x0a\x01v")
	var older emptypb.Empty
	testkit.Check(proto.Unmarshal(encoded, &older))
	if sum(&older) != sum(decoded(encoded)) {
		t.Error("the fingerprints differ")
	}
}

func TestGeneratedAndDynamicMessagesAgree(t *testing.T) {
	generated := testkit.Must(structpb.NewStruct(map[string]any{"aa": 1.5, "b": []any{"x", nil}, "c": map[string]any{"d": math.NaN(), "e": true}}))
	dynamic := dynamicpb.NewMessage(generated.ProtoReflect().Descriptor())
	testkit.Check(proto.Unmarshal(testkit.Must(proto.Marshal(generated)), dynamic))
	if sum(generated) != sum(dynamic) {
		t.Error("the fingerprints differ")
	}
}

func TestWhatIsTooDeepOrMalformedStillCounts(t *testing.T) {
	for name, build := range map[string]func(leaf byte) proto.Message{
		"lists": func(leaf byte) proto.Message {
			value := structpb.NewNumberValue(float64(leaf))
			for range 2000 {
				value = structpb.NewListValue(&structpb.ListValue{Values: []*structpb.Value{value}})
			}
			return value
		},
		"anys": func(leaf byte) proto.Message {
			var message proto.Message = structpb.NewNumberValue(float64(leaf))
			for range 500 {
				message = testkit.Must(anypb.New(message))
			}
			return message
		},
		"malformed": func(leaf byte) proto.Message {
			var message emptypb.Empty
			message.ProtoReflect().SetUnknown([]byte{0x10, 1, 0x08, 1, 0x0a, 0x7f, leaf})
			return &message
		},
	} {
		if first := sum(build(1)); first != sum(build(1)) || first == sum(build(2)) {
			t.Errorf("%s: equal messages differ, or different ones match", name)
		}
	}
}

// writer encodes an order: meaning chooses what it says, and spelling how.
type writer struct{ meaning, spelling *rand.Rand }

func delimited(number protowire.Number, content []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), content)
}

func varint(number protowire.Number, value int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.VarintType), uint64(value))
}

// order also returns a text that is equal exactly for equal meanings.
func (w writer) order(depth int) (encoded, meaning []byte) {
	var fields [][]byte
	choose := func(n int) int {
		choice := w.meaning.IntN(n)
		meaning = append(meaning, byte(choice))
		return choice
	}
	inner := func() []byte {
		encoded, innerMeaning := w.order(depth - 1)
		meaning = append(meaning, innerMeaning...)
		return encoded
	}
	if n := choose(3); n > 0 {
		fields = append(fields, delimited(protowire.Number(n), nil))
	}
	if n := choose(3); n > 0 { // the last one wins
		fields = append(fields, append(bytes.Repeat(varint(3, 999), w.spelling.IntN(50)), varint(3, n-1)...))
	}
	if choose(2) > 0 {
		bits := []uint64{0, 1 << 63, 0x7FF8000000000000 | w.spelling.Uint64()}[choose(3)]
		fields = append(fields, protowire.AppendFixed64(protowire.AppendTag(nil, 4, protowire.Fixed64Type), bits))
	}
	for _, key := range []string{"a", "bb", "c"} {
		if n := choose(3); n > 0 {
			fields = append(fields, delimited(7, append(delimited(1, []byte(key)), varint(2, n)...)))
		}
	}
	if choose(2) > 0 {
		fields = append(fields, append(varint(20, choose(2)), varint(20, choose(2))...), varint(21, 1))
	}
	if depth > 0 {
		switch choose(5) {
		case 1:
			fields = append(fields, delimited(8, append(delimited(1, []byte("t/sums.Order")), delimited(2, inner())...)))
		case 2:
			fields = append(fields, slices.Concat([]byte{0x4b}, delimited(1, inner()), []byte{0x4c}))
		case 3:
			fields = append(fields, append(delimited(40, inner()), delimited(40, inner())...))
		case 4:
			fields = append(fields, delimited(100, inner()))
		}
	}
	w.spelling.Shuffle(len(fields), func(i, j int) { fields[i], fields[j] = fields[j], fields[i] })
	return slices.Concat(fields...), meaning
}

func TestMessagesMatchExactlyWhenTheyMeanTheSame(t *testing.T) {
	meanings, spelling := map[[sha256.Size]byte][]byte{}, rand.New(rand.NewPCG(1, 1))
	for seed := range uint64(3000) {
		first, meaning := writer{rand.New(rand.NewPCG(seed, 2)), spelling}.order(3)
		second, _ := writer{rand.New(rand.NewPCG(seed, 2)), spelling}.order(3)
		got := sum(decoded(first))
		if got != sum(decoded(second)) {
			t.Fatalf("seed %d: %x and %x differ", seed, first, second)
		}
		if other, taken := meanings[got]; taken && !bytes.Equal(other, meaning) {
			t.Fatalf("seed %d: the meanings %v and %v match", seed, meaning, other)
		}
		meanings[got] = meaning
	}
}
