add_subdirectory(store)

find_package(OpenSSL REQUIRED)
sloop_library(engine
  SOURCES
    bench.cc
    cache_memory.cc
    cache_sizes.cc
    engine.cc
    evaluation.cc
    executor.cc
    inbox.cc
    job.cc
    logits.cc
    memory_plan.cc
    prefix_cache.cc
    prefix_keys.cc
    profile/op_costs.cc
    profile/profile.cc
    profile/profiling_backend.cc
    recording_cache.cc
    reply_constraint.cc
    request_check.cc
    routing.cc
    runner.cc
    sampler.cc
    scheduler.cc
    sequence_pool.cc
    speculation/draft_runner.cc
    speculation/lookup.cc
    speculation/options.cc
    speculation/round_costs.cc
    speculation/speculator.cc
    spill.cc
    step_buffer.cc
    swap.cc
    token_masks.cc
  LINK sloop_models OpenSSL::Crypto)
