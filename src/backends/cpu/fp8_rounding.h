#pragma once

// FP8 products on a CPU. They round as a GPU's do, and are no faster than others: they are here so
// that such a model can be checked and calibrated on any machine.

#include <functional>
#include <memory>
#include <span>

#include "backends/cpu/layout.h"
#include "backends/cpu/thread_pool.h"

namespace sloop::cpu {

// Replaces a normalised row with the values that it is rounded to.
void round_to_fp8(std::span<float> row, const InputRounding& rounding);

// Of PackedMatrix::rounded_twin. 0 if the source has none.
size_t rounded_twin_bytes(const MatrixSource& source, int panel_width);

// For a source that has one.
std::unique_ptr<PackedMatrix> load_with_twin(
    ThreadPool& pool, const MatrixSource& source,
    const std::function<std::unique_ptr<PackedMatrix>(const MatrixSource&)>& load);

}  // namespace sloop::cpu
