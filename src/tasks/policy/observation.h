#pragma once

// What a robot sends, apart from whatever carried it. The arrays refer to the message's bytes.

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace sloop {

enum class ElementType : uint8_t { boolean, u8, i8, u16, i16, u32, i32, u64, i64, f16, f32, f64 };

int element_bytes(ElementType type);

// In row-major order and the machine's byte order, perhaps unaligned. A scalar has no axes.
struct Array {
  ElementType type = ElementType::f64;
  std::vector<int64_t> shape;
  std::string_view bytes;

  [[nodiscard]] int64_t size() const { return std::ssize(bytes) / element_bytes(type); }
  [[nodiscard]] bool is_floating() const { return type >= ElementType::f16; }
  [[nodiscard]] double at(int64_t index) const;
};

// Clients often send more than a policy reads, so this is an error only if it is asked for.
struct UnreadableField {
  std::string description;  // Such as "an array of type <c8".
};

using Field = std::variant<Array, std::string, UnreadableField>;

// Each read fails, naming the key, if it is absent or of another kind.
class Observation {
 public:
  void add(std::string key, Field field);

  [[nodiscard]] bool has(const std::string& key) const { return fields_.contains(key); }
  [[nodiscard]] const Array& array(const std::string& key) const;
  [[nodiscard]] const std::string& text(const std::string& key) const;
  // All are finite, and there are at most `most`.
  [[nodiscard]] std::vector<double> numbers(const std::string& key, int64_t most) const;
  // From 0 to `most`. A boolean is 0 or 1.
  [[nodiscard]] int count(const std::string& key, int most) const;

 private:
  template <typename Kind>
  const Kind& find(const std::string& key, const char* kind) const;

  std::map<std::string, Field> fields_;
};

}  // namespace sloop
