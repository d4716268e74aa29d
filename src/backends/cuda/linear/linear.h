#pragma once

#include "backends/cuda/context.h"

namespace sloop::cuda {

size_t matrix_bytes(const MatrixSource& source);

size_t linear_scratch_bytes(const Context& context, const Workload& workload);
void linear(const Context& context, const Linear& op);
// The norm of prompt rows, on its own.
void normalize_rows(const Context& context, const Tensor& input, const Norm& norm,
                    const Tensor& output);

void embed(const Context& context, const Embed& op);
void select_outputs(const Context& context, const SelectOutputs& op);

}  // namespace sloop::cuda
