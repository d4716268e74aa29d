#pragma once

#include "backends/cpu/thread_pool.h"
#include "ops/patches.h"

namespace sloop::cpu {

void cut_patches(ThreadPool& pool, const CutPatches& op);

}  // namespace sloop::cpu
