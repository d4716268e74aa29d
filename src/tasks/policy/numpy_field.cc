#include "tasks/policy/numpy_field.h"

#include <bit>
#include <cstring>
#include <functional>
#include <map>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/printable.h"
#include "text/utf8.h"

namespace sloop {
namespace {

static_assert(std::endian::native == std::endian::little);

// Zeros pad NumPy's strings.
std::string without_padding(std::string_view text) {
  return std::string(text.substr(0, text.find_last_not_of('\0') + 1));
}

std::string text_from_utf32(std::string_view bytes, const std::string& key) {
  std::string text;
  for (int32_t code = 0; bytes.size() >= sizeof(code); bytes.remove_prefix(sizeof(code))) {
    std::memcpy(&code, bytes.data(), sizeof(code));
    if (code < 0 || code > 0x10FFFF) {
      fail("{} holds a character that is not Unicode", printable(key));
    }
    text += to_utf8(code);
  }
  return text;
}

}  // namespace

Field numpy_field(const std::string& key, std::string_view type, std::vector<int64_t> shape,
                  std::string_view bytes) {
  using enum ElementType;
  static const std::map<std::string_view, ElementType> kTypes = {
      {"|b1", boolean}, {"|u1", u8},  {"|i1", i8},  {"<u2", u16}, {"<i2", i16}, {"<u4", u32},
      {"<i4", i32},     {"<u8", u64}, {"<i8", i64}, {"<f2", f16}, {"<f4", f32}, {"<f8", f64}};
  const double count = std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies<double>());
  if (type.starts_with("<U") && count == 1) {
    return without_padding(text_from_utf32(bytes, key));
  }
  if (type.starts_with("|S") && count == 1) {
    return without_padding(bytes);
  }
  if (!kTypes.contains(type)) {
    return UnreadableField{fmt::format("an array of type {}", printable(type))};
  }
  if (count * element_bytes(kTypes.at(type)) != static_cast<double>(bytes.size())) {
    fail("the array {} has {} bytes, which do not fill its shape", printable(key), bytes.size());
  }
  return Array{.type = kTypes.at(type), .shape = std::move(shape), .bytes = bytes};
}

}  // namespace sloop
