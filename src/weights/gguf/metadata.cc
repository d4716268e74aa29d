#include "weights/gguf/metadata.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>

#include "base/error.h"
#include "base/printable.h"
#include "weights/gguf/reader.h"

namespace sloop::gguf {
namespace {

constexpr uint64_t kMaxKeys = 1 << 16;
constexpr uint64_t kMaxListItems = 1 << 22;
constexpr int kMaxDepth = 8;

constexpr uint32_t kTextType = 8;
constexpr uint32_t kListType = 9;

struct ValueType {
  size_t bytes;  // The least, for a text or a list.
  double (*read)(Reader&);
};

template <typename Number>
constexpr ValueType number_type() {
  return {sizeof(Number),
          [](Reader& reader) { return static_cast<double>(reader.number<Number>()); }};
}

// By their numbers in the file. The eighth is a flag.
constexpr std::array kValueTypes = {
    number_type<uint8_t>(), number_type<int8_t>(),   number_type<uint16_t>(),
    number_type<int16_t>(), number_type<uint32_t>(), number_type<int32_t>(),
    number_type<float>(),   number_type<uint8_t>(),  ValueType{8, nullptr},
    ValueType{12, nullptr}, number_type<uint64_t>(), number_type<int64_t>(),
    number_type<double>()};

}  // namespace

Metadata::Metadata(Reader& reader, uint64_t count) : origin_(reader.origin()) {
  if (count > kMaxKeys) {
    fail("{} has {} keys, over the limit of {}", origin_, count, kMaxKeys);
  }
  for (uint64_t index = 0; index < count; ++index) {
    const std::string_view key = reader.text();
    const auto type = reader.number<uint32_t>();
    if (!values_.emplace(key, read_value(reader, type, 0)).second) {
      fail("{} has the key {} twice", origin_, printable(key));
    }
  }
}

Metadata::List Metadata::read_value(Reader& reader, uint32_t type, int depth) {
  if (depth > kMaxDepth) {
    fail("{} nests lists deeper than the limit of {} levels", reader.origin(), kMaxDepth);
  }
  List list{.type = type, .count = 1};
  if (type == kListType) {
    list.type = reader.number<uint32_t>();
    list.count = reader.number<uint64_t>();
  }
  if (list.type >= kValueTypes.size()) {
    fail("{} is damaged: before byte {} it has a value of the unknown type {}", reader.origin(),
         reader.position(), list.type);
  }

  const size_t start = reader.position();
  const ValueType& item = kValueTypes[list.type];
  if (item.read != nullptr) {
    reader.take(list.count, item.bytes);
  } else {
    reader.require(list.count, item.bytes);
    for (uint64_t index = 0; index < list.count; ++index) {
      if (list.type == kTextType) {
        reader.text();
      } else {
        read_value(reader, kListType, depth + 1);
      }
    }
  }
  list.bytes = reader.since(start);
  return list;
}

const Metadata::List* Metadata::find(std::string_view key) const {
  const auto value = values_.find(key);
  if (value == values_.end() || value->second.count == 0) {
    return nullptr;
  }
  if (value->second.count > kMaxListItems) {
    refuse(key,
           fmt::format("has {} items, over the limit of {}", value->second.count, kMaxListItems));
  }
  return &value->second;
}

void Metadata::refuse(std::string_view key, std::string_view reason) const {
  fail("{}: {} {}", origin_, key, reason);
}

std::vector<double> Metadata::numbers(std::string_view key) const {
  const List* list = find(key);
  if (list == nullptr) {
    return {};
  }
  const auto read = kValueTypes[list->type].read;
  if (read == nullptr) {
    refuse(key, "must be numeric");
  }
  Reader reader(list->bytes, origin_);
  std::vector<double> values(list->count);
  for (double& value : values) {
    value = read(reader);
    if (!std::isfinite(value)) {
      refuse(key, "must be finite");
    }
  }
  return values;
}

std::vector<std::string_view> Metadata::texts(std::string_view key) const {
  const List* list = find(key);
  if (list == nullptr) {
    return {};
  }
  if (list->type != kTextType) {
    refuse(key, "must be text");
  }
  Reader reader(list->bytes, origin_);
  std::vector<std::string_view> values(list->count);
  std::ranges::generate(values, [&] { return reader.text(); });
  return values;
}

std::optional<double> Metadata::number(std::string_view key) const {
  const std::vector<double> values = numbers(key);
  if (std::ranges::adjacent_find(values, std::not_equal_to()) != values.end()) {
    refuse(key, "must be one number, the same for all layers");
  }
  return values.empty() ? std::nullopt : std::optional(values.front());
}

std::optional<int> Metadata::integer(std::string_view key) const {
  constexpr int kMost = std::numeric_limits<int>::max();
  const std::optional<double> value = number(key);
  if (!value) {
    return std::nullopt;
  }
  if (*value < 0 || *value > kMost || *value != std::floor(*value)) {
    refuse(key, fmt::format("is {}, but must be a whole number from 0 to {}", *value, kMost));
  }
  return static_cast<int>(*value);
}

int Metadata::required_integer(std::string_view key) const {
  const std::optional<int> value = integer(key);
  if (!value) {
    refuse(key, "is missing");
  }
  return *value;
}

std::optional<bool> Metadata::flag(std::string_view key) const {
  const std::optional<double> value = number(key);
  return value ? std::optional(*value != 0) : std::nullopt;
}

std::optional<std::string_view> Metadata::text(std::string_view key) const {
  const std::vector<std::string_view> values = texts(key);
  if (values.size() > 1) {
    refuse(key, "must be one text");
  }
  return values.empty() ? std::nullopt : std::optional(values.front());
}

}  // namespace sloop::gguf
