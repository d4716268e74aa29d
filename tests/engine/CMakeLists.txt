add_subdirectory(store)

sloop_test(engine
  SOURCES generator_test.cc memory_test.cc runner_test.cc
  LINK sloop_engine sloop_harness)
