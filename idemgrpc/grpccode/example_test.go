package grpccode_test

import (
	"fmt"

	"github.com/idem/idem"
	"github.com/idem/idem/idemgrpc/grpccode"
)

func ExampleStatus_Outcome() {
	unavailable := grpccode.Status{Code: grpccode.Parse("unavailable")}
	fmt.Println(unavailable.Code, unavailable.Outcome() == idem.WorkInconclusive)
	unavailable.RetryAdvised = true
	fmt.Println(unavailable.Outcome() == idem.WorkNotRun)
	// Output:
	// 14 true
	// true
}
