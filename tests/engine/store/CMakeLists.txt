sloop_test(store SOURCES store_test.cc LINK sloop_store sloop_backends)
