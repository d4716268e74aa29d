sloop_test(cpu SOURCES backend_test.cc host_test.cc thread_pool_test.cc LINK sloop_harness)
