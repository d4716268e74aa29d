#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace sloop::gguf {

class Reader;

// The keys and values that open a GGUF file, as views of its bytes. A read gives nothing if the key
// is absent, and fails, naming the file and the key, if the value is of the wrong kind.
class Metadata {
 public:
  Metadata() = default;
  Metadata(Reader& reader, uint64_t count);

  [[nodiscard]] const std::string& origin() const { return origin_; }
  [[nodiscard]] bool has(std::string_view key) const { return values_.contains(key); }

  // From 0 to 2^31 - 1. A list of one value for each layer will do, if they are all equal.
  [[nodiscard]] std::optional<int> integer(std::string_view key) const;
  [[nodiscard]] std::optional<double> number(std::string_view key) const;
  [[nodiscard]] std::optional<bool> flag(std::string_view key) const;
  [[nodiscard]] std::optional<std::string_view> text(std::string_view key) const;
  // Flags count as 0 and 1. Every number is finite.
  [[nodiscard]] std::vector<double> numbers(std::string_view key) const;
  [[nodiscard]] std::vector<std::string_view> texts(std::string_view key) const;

  // As integer(), but the key must be there.
  [[nodiscard]] int required_integer(std::string_view key) const;

  // Fails with "FILE: KEY REASON".
  [[noreturn]] void refuse(std::string_view key, std::string_view reason) const;

 private:
  // A single value is a list of one.
  struct List {
    uint32_t type = 0;
    uint64_t count = 0;
    std::span<const std::byte> bytes;
  };

  static List read_value(Reader& reader, uint32_t type, int depth);
  // Null if it is absent.
  [[nodiscard]] const List* find(std::string_view key) const;

  std::string origin_;
  std::map<std::string_view, List> values_;
};

}  // namespace sloop::gguf
