#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace sloop {

// The files of a ZIP archive, stored or deflated, as PyTorch and NumPy write them.
class ZipArchive {
 public:
  static constexpr uint64_t kMostMembers = 65536;

  // Reads the directory alone. The bytes must outlive it. `origin` names them in errors.
  ZipArchive(std::string_view bytes, std::string origin);

  [[nodiscard]] bool has(const std::string& name) const { return members_.contains(name); }
  // In alphabetical order.
  [[nodiscard]] std::vector<std::string> names() const;
  // Fails if the member is absent, damaged, or larger than `most_bytes`.
  [[nodiscard]] std::string read(const std::string& name, size_t most_bytes) const;

 private:
  struct Member {
    uint64_t method = 0;
    uint64_t checksum = 0;
    uint64_t size = 0;
    uint64_t packed_size = 0;
    uint64_t header = 0;  // Where its local header is.
  };

  // These fail if the range is not within the archive.
  [[nodiscard]] std::string_view range(uint64_t offset, uint64_t size) const;
  [[nodiscard]] uint64_t number(uint64_t offset, int size) const;

  // Returns where the next entry is.
  uint64_t read_entry(uint64_t entry);

  std::string_view bytes_;
  std::string origin_;
  std::map<std::string, Member> members_;
};

}  // namespace sloop
