package wire_test

import (
	"fmt"

	"github.com/idem/idem/wire"
)

func Example() {
	stored := wire.Append(wire.AppendUint(nil, 201), "created")

	reader := wire.NewReader(stored)
	status, text := reader.Uint(), reader.Text()
	fmt.Println(status, text, reader.OK())
	// Output: 201 created true
}
