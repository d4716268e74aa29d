#pragma once

#include "backends/cuda/context.h"

namespace sloop::cuda {

// Whether this build holds code for the current card.
bool has_kernel_image();

// Bytes per second of a kernel that only reads.
double measure_read_rate(const Context& context);
// Operations per second of the tensor cores in BF16, on operands that never leave the chip.
double measure_product_rate(const Context& context);

}  // namespace sloop::cuda
