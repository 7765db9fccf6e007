//go:build unix

// Command bench measures idem beside what one would use instead. Each row goes
// to standard output as a line of JSON, and the table to standard error.
// docs/performance.md gives the method.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"strings"
	"text/tabwriter"
)

// row is one comparison.
type row struct {
	name, unit string
	// lowerWins is for units such as time and bytes.
	lowerWins bool
	// target is the least ratio that is wanted; zero for a row that only informs.
	target     float64
	rounds     int
	idem, peer func() float64
}

type result struct {
	Name  string  `json:"name"`
	Idem  float64 `json:"idem"`
	Peer  float64 `json:"peer"`
	Unit  string  `json:"unit"`
	Ratio float64 `json:"ratio"`
}

func main() {
	log.SetFlags(0)
	rows := slices.Concat(
		memoryRows(),
		storeRows("sqlite", inSQLite, boltRecipe, 5, 0),
		storeRows("postgres", inPostgres, postgresRecipe, 2.5, 3),
		storeRows("mysql", inOracleMySQL, mysqlRecipe, 2, 0),
		storeRows("mariadb", inMariaDB, mysqlRecipe, 2, 0),
		storeRows("redis", inRedis, redisPeer, 2, 2),
		adapterRows(), grpcRows(), consumerRows(), lockRows(), txRows(), guardRows(), gatewayRows(), strategyRows(), doRows(), bodyRows(), untunedRows(), featureRows(), listingRows(), growthRows(), sizeRows(),
	)
	defer stopServer()
	if role := os.Getenv(roleVariable); role != "" {
		playRole(role)
		return
	}
	only := flag.String("only", "", "run the rows whose name starts with this, or with headline the rows that users choose by")
	profile := flag.String("cpuprofile", "", "run every round in this process, and write its CPU profile to this file")
	flag.Parse()
	rows = slices.DeleteFunc(rows, func(r row) bool { return !r.isAmong(*only) })
	if len(rows) == 0 {
		log.Panicf("no row starts with %q", *only)
	}
	profiling = *profile != ""
	if profiling {
		check(pprof.StartCPUProfile(must(os.Create(*profile))))
		defer pprof.StopCPUProfile()
	}

	table := tabwriter.NewWriter(os.Stderr, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\n%s %s/%s, %d cores\n\nROW\tIDEM\tPEER\tUNIT\tRATIO\tTARGET\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	for _, r := range rows {
		measured := r.measure()
		check(json.NewEncoder(os.Stdout).Encode(measured))
		verdict := "-"
		if r.target > 0 {
			verdict = fmt.Sprint(r.target)
		}
		if measured.Ratio < r.target {
			verdict += " MISSED"
		}
		fmt.Fprintf(table, "%s\t%.9g\t%.9g\t%s\t%.2f\t%s\n", r.name, measured.Idem, measured.Peer, r.unit, measured.Ratio, verdict)
	}
	check(table.Flush())
}

// headline names the rows that docs/performance.md shows.
var headline = []string{
	"memory/first", "memory/replay", "sqlite/first", "redis/first", "redis/replay", "postgres/first", "postgres/replay",
	"mysql/first", "mariadb/first", "tx/postgres", "tx/handler", "lock/distinct", "lock/all-grants", "gateway/sqlite", "gateway/redis",
}

// isAmong reports whether the flag -only selects the row.
func (r row) isAmong(only string) bool {
	if only == "headline" {
		return slices.Contains(headline, r.name)
	}
	return strings.HasPrefix(r.name, only)
}

// measure runs the two sides in turn, so that a change in the machine's mood hits both.
func (r row) measure() result {
	var ours, theirs []float64
	for range max(r.rounds, 3) {
		debug.FreeOSMemory()
		ours = append(ours, r.idem())
		debug.FreeOSMemory()
		theirs = append(theirs, r.peer())
	}
	idem, peer := median(ours), median(theirs)
	ratio := idem / peer
	if r.lowerWins {
		ratio = peer / idem
	}
	return result{r.name, round(idem), round(peer), r.unit, math.Round(100*ratio) / 100}
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}

func round(value float64) float64 {
	if value >= 100 {
		return math.Round(value)
	}
	return math.Round(100*value) / 100
}

// check ends the benchmark: a figure from a run that went wrong is worth nothing.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
