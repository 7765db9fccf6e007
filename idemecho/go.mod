module github.com/idem/idem/idemecho

go 1.26.0

require (
	github.com/labstack/echo/v5 v5.3.1
	github.com/idem/idem v0.0.0-20270104213534-9605121a51ad
)

require (
	github.com/andybalholm/brotli v1.3.0 // indirect
	github.com/felixge/httpsnoop v1.1.0 // indirect
	github.com/go-jose/go-jose/v4 v4.1.9 // indirect
	github.com/klauspost/compress v1.20.5 // indirect
	github.com/ncruces/go-sqlite3 v0.38.0 // indirect
	github.com/ncruces/go-sqlite3-wasm/v6 v6.7.35401 // indirect
	github.com/ncruces/julianday v1.0.0 // indirect
	golang.org/x/sys v0.50.0 // indirect
	golang.org/x/text v0.44.0 // indirect
	golang.org/x/time v0.15.0 // indirect
)

replace github.com/idem/idem => ../
