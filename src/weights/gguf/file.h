#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/mapped_file.h"
#include "weights/encoding.h"
#include "weights/gguf/metadata.h"

namespace sloop::gguf {

struct TensorType {
  Encoding encoding = Encoding::plain;
  ScalarType scalar = ScalarType::f32;  // Of a plain tensor.
  int block_columns = 1;
  int block_bytes = 0;
};

struct TensorEntry {
  std::string_view name;
  std::vector<int64_t> shape;  // As in PyTorch, the length of a row last. No size is 0.
  uint32_t type_id = 0;
  std::optional<TensorType> type;    // Empty if it is not one that Sloop reads,
  std::span<const std::byte> bytes;  // and then so are these.
  uint64_t offset = 0;               // From the start of the data.
  std::string_view origin;           // The split that holds it.

  // Fails, with the types that work, if there is none.
  [[nodiscard]] const TensorType& known_type() const;
};

// What opens a file. Its views point into the arguments of read_header().
struct Header {
  Metadata metadata;
  std::vector<TensorEntry> entries;  // Not yet with their bytes.
  size_t data_start = 0;
  size_t alignment = 0;
};

Header read_header(std::span<const std::byte> bytes, std::string_view origin);

// Whether a file is meant to be GGUF, by its name or its first bytes.
bool is_gguf(const std::filesystem::path& path);

// A GGUF model in one file or in several splits. Each is a header and then its tensors' bytes.
class File {
 public:
  // Takes any one of the splits. Checks every header against its file's size, and reads no data.
  explicit File(const std::filesystem::path& path);
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  [[nodiscard]] const Metadata& metadata() const { return splits_.front().metadata; }
  [[nodiscard]] const std::string& origin() const { return splits_.front().path; }
  [[nodiscard]] const std::map<std::string_view, TensorEntry>& tensors() const { return tensors_; }
  // Null if it is absent.
  [[nodiscard]] const TensorEntry* find(std::string_view name) const;

  [[nodiscard]] std::vector<std::filesystem::path> paths() const;
  void drop_pages() const;

 private:
  struct Split {
    std::string path;
    MappedFile file;
    Metadata metadata;
  };

  const Metadata& add_split(const std::string& path);
  void add_all_splits(const std::string& path, int count);

  std::deque<Split> splits_;  // The tensors' names point into them.
  std::map<std::string_view, TensorEntry> tensors_;
};

}  // namespace sloop::gguf
