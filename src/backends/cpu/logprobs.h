#pragma once

#include "backends/cpu/thread_pool.h"
#include "ops/logprobs.h"

namespace sloop::cpu {

void add_bias(const AddBias& op);
void logprobs(ThreadPool& pool, const Logprobs& op);

}  // namespace sloop::cpu
