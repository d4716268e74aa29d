add_subdirectory(store)

sloop_library(engine
  SOURCES
    bench.cc generator.cc inbox.cc logits.cc memory_plan.cc recording_cache.cc runner.cc sequence_pool.cc
    step_buffer.cc
  LINK sloop_models)
