#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

struct XXH3_state_s;

namespace sloop::package {

// XXH3 with 128 bits, as `xxh128sum` prints it. It guards against accidents, not forgery.
class Checksum {
 public:
  static constexpr size_t kDigits = 32;

  Checksum();

  void add(std::span<const std::byte> bytes);
  [[nodiscard]] std::string digits() const;

 private:
  std::shared_ptr<XXH3_state_s> state_;
};

std::string checksum_of(std::string_view text);

}  // namespace sloop::package
