#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/mapped_file.h"
#include "base/tensor.h"

namespace sloop {

using Shape = std::vector<int64_t>;

struct StoredTensor {
  std::string dtype;               // As the header spells it.
  std::optional<ScalarType> type;  // Empty for integers and other codes.
  Shape shape;
  std::span<const std::byte> bytes;  // Perhaps unaligned.
};

// One .safetensors file: a 64-bit length, a JSON header of that length, then the tensors' bytes.
class SafetensorsFile {
 public:
  // Checks the whole header against the file's size, and reads none of the data.
  explicit SafetensorsFile(const std::filesystem::path& path);

  [[nodiscard]] const std::map<std::string, StoredTensor>& tensors() const { return tensors_; }
  void drop_pages() const { file_.drop_pages(); }

 private:
  MappedFile file_;
  std::map<std::string, StoredTensor> tensors_;
};

}  // namespace sloop
