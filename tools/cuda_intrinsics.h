#pragma once

// The CUDA intrinsics that clang-tidy lacks.

template <typename Value>
__device__ void __stcg(Value* address, Value value);
template <typename Value>
__device__ void __stcs(Value* address, Value value);
