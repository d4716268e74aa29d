#pragma once

#include <cstddef>

#include "backends/cpu/kernel_set.h"

namespace sloop::cpu {

size_t experts_scratch_bytes(const ExpertsGeometry& geometry, int rows);
void experts(const KernelSet& kernels, ThreadPool& pool, const Experts& op, std::byte* memory);

}  // namespace sloop::cpu
