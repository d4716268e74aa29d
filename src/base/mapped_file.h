#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

namespace sloop {

// A whole file in read-only memory. Pages are read when they are first touched.
class MappedFile {
 public:
  // Fails, naming the file, if it cannot be read or is a Git LFS pointer.
  explicit MappedFile(const std::filesystem::path& path);

  [[nodiscard]] std::span<const std::byte> bytes() const { return {data_.get(), size()}; }
  [[nodiscard]] std::string_view text() const {
    return {reinterpret_cast<const char*>(data_.get()), size()};
  }
  [[nodiscard]] size_t size() const { return data_.get_deleter().size; }

  // Takes the pages out of this process's resident memory. They stay readable.
  void drop_pages() const;

 private:
  struct Unmap {
    size_t size;
    void operator()(std::byte* data) const;
  };

  std::unique_ptr<std::byte, Unmap> data_{nullptr, Unmap{0}};
};

// A clone made without Git LFS holds a short text in place of each large file.
void refuse_lfs_pointer(std::string_view contents, const std::filesystem::path& path);

}  // namespace sloop
