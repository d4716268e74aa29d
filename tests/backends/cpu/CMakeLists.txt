sloop_test(cpu SOURCES backend_test.cc pages_test.cc thread_pool_test.cc LINK sloop_harness)
