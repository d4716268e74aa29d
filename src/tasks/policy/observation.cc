#include "tasks/policy/observation.h"

#include <array>
#include <cmath>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/numeric.h"
#include "base/printable.h"

namespace sloop {
namespace {

template <typename Element>
Element element_at(std::string_view bytes, int64_t index) {
  Element element{};
  std::memcpy(&element, bytes.data() + index * sizeof(Element), sizeof(Element));
  return element;
}

std::string describe(const Field& field) {
  if (const auto* unreadable = std::get_if<UnreadableField>(&field)) {
    return unreadable->description;
  }
  return std::holds_alternative<Array>(field) ? "numbers" : "a text";
}

}  // namespace

int element_bytes(ElementType type) {
  constexpr std::array kBytes = {1, 1, 1, 2, 2, 4, 4, 8, 8, 2, 4, 8};
  return kBytes.at(static_cast<size_t>(type));
}

double Array::at(int64_t index) const {
  switch (type) {
    case ElementType::boolean:
    case ElementType::u8:
      return element_at<uint8_t>(bytes, index);
    case ElementType::i8:
      return element_at<int8_t>(bytes, index);
    case ElementType::u16:
      return element_at<uint16_t>(bytes, index);
    case ElementType::i16:
      return element_at<int16_t>(bytes, index);
    case ElementType::u32:
      return element_at<uint32_t>(bytes, index);
    case ElementType::i32:
      return element_at<int32_t>(bytes, index);
    case ElementType::u64:
      return static_cast<double>(element_at<uint64_t>(bytes, index));
    case ElementType::i64:
      return static_cast<double>(element_at<int64_t>(bytes, index));
    case ElementType::f16:
      return f16_to_float(element_at<uint16_t>(bytes, index));
    case ElementType::f32:
      return element_at<float>(bytes, index);
    case ElementType::f64:
      break;
  }
  return element_at<double>(bytes, index);
}

void Observation::add(std::string key, Field field) {
  if (has(key)) {
    fail("the observation has {} twice", printable(key));
  }
  fields_.emplace(std::move(key), std::move(field));
}

template <typename Kind>
const Kind& Observation::find(const std::string& key, const char* kind) const {
  const auto found = fields_.find(key);
  if (found == fields_.end()) {
    std::string keys;
    for (const auto& [name, field] : fields_) {
      keys += (keys.empty() ? "" : ", ") + printable(name);
    }
    fail("the observation has no {}; its keys are {:.2000}", printable(key),
         keys.empty() ? "none" : keys);
  }
  if (!std::holds_alternative<Kind>(found->second)) {
    fail("{} must be {}, but is {}", printable(key), kind, describe(found->second));
  }
  return std::get<Kind>(found->second);
}

const Array& Observation::array(const std::string& key) const {
  return find<Array>(key, "numbers");
}

const std::string& Observation::text(const std::string& key) const {
  return find<std::string>(key, "a text");
}

std::vector<double> Observation::numbers(const std::string& key, int64_t most) const {
  const Array& values = array(key);
  if (values.size() > most) {
    fail("{} has {} values, but may have at most {}", printable(key), values.size(), most);
  }
  std::vector<double> result(values.size());
  for (int64_t index = 0; index < values.size(); ++index) {
    result[index] = values.at(index);
    if (!std::isfinite(static_cast<float>(result[index]))) {
      fail("{} holds {} at index {}", printable(key), result[index], index);
    }
  }
  return result;
}

int Observation::count(const std::string& key, int most) const {
  const std::vector<double> values = numbers(key, 1);
  if (values.empty() || values[0] < 0 || values[0] > most || values[0] != std::floor(values[0])) {
    fail("{} must be a whole number from 0 to {}", printable(key), most);
  }
  return static_cast<int>(values[0]);
}

}  // namespace sloop
