#pragma once

// Timing for the op benchmarks. Each takes `[DEVICE [KERNELS]]` as its arguments.

#include <functional>
#include <memory>
#include <string_view>

#include "ops/backend.h"

namespace sloop::bench {

std::unique_ptr<Backend> open_backend(int argument_count, char** arguments);

// Median seconds per call of `op(index)`, recorded for index 0 to `calls` - 1 and replayed. To
// time cold memory, let each index use other buffers.
double time_calls(Backend& backend, int calls, const std::function<void(int)>& op);

// Prints one line: microseconds, GB/s and TFLOP/s.
void report(std::string_view name, double seconds, double bytes, double operations);

}  // namespace sloop::bench
