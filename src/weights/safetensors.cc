#include "weights/safetensors.h"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json_file.h"
#include "base/printable.h"
#include "base/text_file.h"

namespace sloop {
namespace {

using Json = nlohmann::json;

std::optional<ScalarType> scalar_type(const std::string& dtype) {
  if (dtype == "BF16") {
    return ScalarType::bf16;
  }
  if (dtype == "F16") {
    return ScalarType::f16;
  }
  return dtype == "F32" ? std::optional(ScalarType::f32) : std::nullopt;
}

// The list under `key`, if it holds only integers from 0 to 2^63 - 1.
std::optional<Shape> read_sizes(const Json& entry, const char* key) {
  const auto list = entry.find(key);
  const auto is_size = [](const Json& item) {
    return item.is_number_unsigned() && item.get<int64_t>() >= 0;
  };
  if (list == entry.end() || !list->is_array() ||
      !std::all_of(list->begin(), list->end(), is_size)) {
    return std::nullopt;
  }
  return list->get<Shape>();
}

// Of the types that Sloop reads; 0 for the others.
size_t element_bytes(const std::string& dtype) {
  if (const std::optional<ScalarType> type = scalar_type(dtype)) {
    return scalar_bytes(*type);
  }
  if (dtype == "U8" || dtype == "I8" || dtype == "F8_E4M3") {
    return 1;
  }
  if (dtype == "I64") {
    return 8;
  }
  return dtype == "I32" || dtype == "U32" ? 4 : 0;
}

bool fills(const Shape& shape, size_t element, size_t bytes) {
  size_t product = element;
  for (const int64_t size : shape) {
    if (__builtin_mul_overflow(product, size, &product)) {
      return false;
    }
  }
  return product == bytes;
}

StoredTensor read_entry(const std::string& path, const std::string& name, const Json& entry,
                        std::span<const std::byte> data) {
  const std::optional<Shape> shape = read_sizes(entry, "shape");
  const std::optional<Shape> offsets = read_sizes(entry, "data_offsets");
  if (!shape || !entry.contains("dtype") || !entry["dtype"].is_string()) {
    fail("{}: tensor {} has no valid dtype and shape", path, printable(name));
  }
  if (!offsets || offsets->size() != 2 || offsets->front() > offsets->back()) {
    fail("{}: tensor {} has no valid data_offsets", path, printable(name));
  }
  const size_t begin = offsets->front();
  const size_t end = offsets->back();
  if (end > data.size()) {
    fail("{} is cut short or damaged: tensor {} ends at byte {} of data that has {}", path,
         printable(name), end, data.size());
  }

  const auto dtype = entry["dtype"].get<std::string>();
  const size_t element = element_bytes(dtype);
  if (element != 0 && !fills(*shape, element, end - begin)) {
    fail("{}: tensor {} has {} bytes, which its shape and dtype do not fill", path, printable(name),
         end - begin);
  }
  return {.dtype = dtype,
          .type = scalar_type(dtype),
          .shape = *shape,
          .bytes = data.subspan(begin, end - begin)};
}

void check_apart(const std::string& path, const std::map<std::string, StoredTensor>& tensors) {
  std::multimap<const std::byte*, const std::string*> by_start;
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.bytes.empty()) {
      by_start.emplace(tensor.bytes.data(), &name);
    }
  }
  const std::byte* previous_end = nullptr;
  for (const auto& [start, name] : by_start) {
    if (previous_end != nullptr && start < previous_end) {
      fail("{}: tensor {} overlaps another", path, printable(*name));
    }
    previous_end = start + tensors.at(*name).bytes.size();
  }
}

}  // namespace

SafetensorsFile::SafetensorsFile(const std::filesystem::path& path) : file_(path) {
  const std::string origin = path.string();
  uint64_t header_bytes = 0;
  if (file_.size() < sizeof(header_bytes)) {
    fail("{} is cut short: it has {} bytes", origin, file_.size());
  }
  std::memcpy(&header_bytes, file_.bytes().data(), sizeof(header_bytes));
  if (header_bytes > kMaxTextFileBytes) {
    fail("{} is not a safetensors file: its header length is {} bytes, and the limit is {}", origin,
         header_bytes, kMaxTextFileBytes);
  }
  const size_t data_start = sizeof(header_bytes) + header_bytes;
  if (data_start > file_.size()) {
    fail("{} is cut short: its header length is {} bytes, but the file has {}", origin,
         header_bytes, file_.size());
  }

  const Json header = parse_json(file_.text().substr(sizeof(header_bytes), header_bytes),
                                 "the header of " + origin);
  if (!header.is_object()) {
    fail("the header of {} is not a JSON object", origin);
  }
  for (const auto& [name, entry] : header.items()) {
    if (name != "__metadata__") {
      tensors_.emplace(name, read_entry(origin, name, entry, file_.bytes().subspan(data_start)));
    }
  }
  check_apart(origin, tensors_);
}

}  // namespace sloop
