#pragma once

// Matrices that round their input to 8 bits. weights/input_rounding.h has the contract.

#include "backends/cuda/linear/pack.h"

namespace sloop::cuda {

// As quantize_rows(), to fp8 or q8 with one scale for each row.
void quantize_whole_rows(const Context& context, const PlainRows& rows, WeightFormat format,
                         std::byte* packed);

// What a matrix keeps behind its strips for these kernels: nothing, unless it is q4.
size_t strip_exponent_bytes(const MatrixSource& source);
// Fills that in, once the weights are in place.
void find_strip_exponents(const Context& context, const Matrix& matrix);

// For an op whose matrix rounds its input. It needs no more scratch memory than a norm does.
void multiply_rounded(const Context& context, const Linear& op);
// With so much in Context::unpacked, it is faster on long prompts.
size_t unpacked_bytes(const Context& context, const Workload& workload);

}  // namespace sloop::cuda
