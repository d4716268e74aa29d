#pragma once

// What depends on the flow's time alone is worked out on the host, once.

#include <string>
#include <vector>

#include "weights/weight_source.h"

namespace sloop {

using HostRows = std::vector<std::vector<float>>;

// The module's weight times each input, in FP32. The inputs have one length.
HostRows multiply_on_host(const WeightSource& source, const std::string& module, int outputs,
                          const HostRows& inputs);
// That, plus the module's bias.
HostRows dense_on_host(const WeightSource& source, const std::string& module, int outputs,
                       const HostRows& inputs);
HostRows silu_on_host(HostRows rows);

}  // namespace sloop
