package keygen_test

import (
	"fmt"
	"log"

	"github.com/idem/idem/keygen"
)

func ExampleSequence() {
	sequence, err := keygen.NewSequence(keygen.SequenceOptions{Prefix: "till-7-", Start: 1042})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(sequence.Next())
	fmt.Println(sequence.Next())
	// Output:
	// till-7-1042 <nil>
	// till-7-1043 <nil>
}
