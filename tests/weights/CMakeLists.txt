sloop_test(weights SOURCES checkpoint_test.cc formats_test.cc LINK sloop_weights)
