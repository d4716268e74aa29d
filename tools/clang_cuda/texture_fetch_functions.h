#pragma once

// Lets clang-tidy parse .cu files. clang includes a header of this name, which CUDA 13 no longer
// has, and lacks the intrinsics below.

template <typename Value>
__device__ Value __ldcg(const Value* address);
template <typename Value>
__device__ Value __ldcs(const Value* address);
template <typename Value>
__device__ void __stcg(Value* address, Value value);
template <typename Value>
__device__ void __stcs(Value* address, Value value);
