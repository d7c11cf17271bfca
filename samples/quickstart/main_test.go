package main

func Example() {
	main()
	// Output:
	// HTTP 200 OK replayed=false {"number":1,"sku":"tea"}
	// HTTP 200 OK replayed=true {"number":1,"sku":"tea"}
	// gRPC OK {Number:2 SKU:jam}
	// gRPC rpc error: code = AlreadyExists desc = a request with this key has already taken effect
	// 4 requests with 2 keys: the handler ran 2 times
}
