#pragma once

#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <span>
#include <string>
#include <system_error>
#include <utility>

namespace sloop {

// Owns a file descriptor. A call that fails leaves its cause in errno.
class Descriptor {
 public:
  // Takes what open() returned, -1 included.
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&&) = delete;
  ~Descriptor() {
    if (is_open()) {
      close(number_);
    }
  }

  [[nodiscard]] bool is_open() const { return number_ >= 0; }
  [[nodiscard]] int number() const { return number_; }

  // False too if the file ends first.
  [[nodiscard]] bool read_all(std::span<std::byte> bytes) const { return transfer(::read, bytes); }
  [[nodiscard]] bool write_all(std::span<const std::byte> bytes) const {
    return transfer(::write, bytes);
  }

 private:
  template <typename Call, typename Bytes>
  bool transfer(Call call, Bytes bytes) const {
    while (!bytes.empty()) {
      const ssize_t count = call(number_, bytes.data(), bytes.size());
      if (count > 0) {
        bytes = bytes.subspan(count);
      } else if (count == 0 || errno != EINTR) {
        return false;
      }
    }
    return true;
  }

  int number_;
};

// Such as "No space left on device".
inline std::string last_system_error() {
  return std::generic_category().message(errno);
}

}  // namespace sloop
