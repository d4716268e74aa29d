#pragma once

// Small files of torch.save(). Their pickle is a program, of which this knows only the steps that
// spell a dictionary of tensors. It calls nothing, and refuses any other class or function by name.

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace sloop {

inline constexpr size_t kMaxTorchPickleBytes = size_t{1} << 20;
inline constexpr int64_t kMaxTorchValues = int64_t{1} << 20;  // Of all tensors together.

struct TorchTensor {
  std::vector<int64_t> shape;
  std::vector<double> values;  // In row-major order.
};

// The tensors must be of floats. `origin` names the bytes in errors.
std::map<std::string, TorchTensor> read_torch_file(std::string_view bytes,
                                                   const std::string& origin);

}  // namespace sloop
