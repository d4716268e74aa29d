#include "server/openpi/message.h"

#include <algorithm>
#include <msgpack.hpp>
#include <optional>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/printable.h"
#include "tasks/policy/numpy_field.h"

namespace sloop::server::openpi {
namespace {

using Object = msgpack::object;

// Unpacking allocates for whatever length a list claims, so this goes over the message first.
class SizeCheck : public msgpack::null_visitor {
 public:
  bool start_array(uint32_t count) { return enter(count); }
  bool start_map(uint32_t count) { return enter(size_t{2} * count); }
  bool end_array() { return leave(); }
  bool end_map() { return leave(); }

 private:
  bool enter(size_t count) {
    values_ += count;
    if (values_ > kMaxMessageValues || ++depth_ > kMaxMessageDepth) {
      fail("a message may hold {} values, nested {} deep; send images as NumPy arrays",
           kMaxMessageValues, kMaxMessageDepth);
    }
    return true;
  }

  bool leave() {
    --depth_;
    return true;
  }

  size_t values_ = 0;
  int depth_ = 0;
};

std::optional<std::string_view> bytes_of(const Object& object) {
  if (object.type == msgpack::type::STR) {
    return std::string_view(object.via.str.ptr, object.via.str.size);
  }
  if (object.type == msgpack::type::BIN) {
    return std::string_view(object.via.bin.ptr, object.via.bin.size);
  }
  return std::nullopt;
}

std::optional<double> number_of(const Object& object) {
  switch (object.type) {
    case msgpack::type::BOOLEAN:
      return object.via.boolean ? 1 : 0;
    case msgpack::type::POSITIVE_INTEGER:
      return static_cast<double>(object.via.u64);
    case msgpack::type::NEGATIVE_INTEGER:
      return static_cast<double>(object.via.i64);
    case msgpack::type::FLOAT32:
    case msgpack::type::FLOAT64:
      return object.via.f64;
    default:
      return std::nullopt;
  }
}

std::span<const msgpack::object_kv> entries_of(const Object& object) {
  if (object.type != msgpack::type::MAP) {
    return {};
  }
  return {object.via.map.ptr, object.via.map.size};
}

// Nil if it is absent.
Object member(const Object& map, std::string_view key) {
  for (const msgpack::object_kv& entry : entries_of(map)) {
    if (bytes_of(entry.key) == key) {
      return entry.val;
    }
  }
  return {};
}

Field read_array(const Object& map, const std::string& key) {
  const std::optional<std::string_view> data = bytes_of(member(map, "data"));
  const std::optional<std::string_view> type = bytes_of(member(map, "dtype"));
  const Object shape = member(map, "shape");
  if (!data || !type || shape.type != msgpack::type::ARRAY) {
    fail("the array {} needs its data, dtype and shape", printable(key));
  }
  std::vector<int64_t> extents;
  for (const Object& extent : std::span(shape.via.array.ptr, shape.via.array.size)) {
    if (extent.type != msgpack::type::POSITIVE_INTEGER || extent.via.u64 > INT32_MAX) {
      fail("the shape of {} must be whole numbers", printable(key));
    }
    extents.push_back(static_cast<int64_t>(extent.via.u64));
  }
  return numpy_field(key, *type, std::move(extents), *data);
}

}  // namespace

class ObservationMessage::Reader {
 public:
  explicit Reader(ObservationMessage& message) : message_(message) {}

  void read_map(const Object& map, const std::string& prefix) {
    for (const auto& [name, value] : entries_of(map)) {
      const std::optional<std::string_view> own_key = bytes_of(name);
      if (!own_key || prefix.size() + own_key->size() > kMaxKeyBytes) {
        fail("a key must be a text of at most {} bytes", kMaxKeyBytes);
      }
      const std::string key = prefix + std::string(*own_key);
      if (!member(value, "__ndarray__").is_nil()) {
        message_.observation_.add(key, read_array(value, key));
      } else if (!member(value, "__npgeneric__").is_nil()) {
        message_.observation_.add(key, read_plain(member(value, "data")));
      } else if (value.type == msgpack::type::MAP) {
        read_map(value, key + "/");
      } else if (!value.is_nil()) {
        message_.observation_.add(key, read_plain(value));
      }
    }
  }

 private:
  Field read_plain(const Object& value) {
    if (const std::optional<std::string_view> text = bytes_of(value)) {
      return std::string(*text);
    }
    const bool is_list = value.type == msgpack::type::ARRAY;
    const std::span<const Object> items(is_list ? value.via.array.ptr : &value,
                                        is_list ? value.via.array.size : 1);
    std::vector<double>& numbers = message_.plain_numbers_.emplace_back();
    for (const Object& item : items) {
      // list(array) is a list of NumPy scalars.
      const bool is_wrapped = !member(item, "__npgeneric__").is_nil();
      const std::optional<double> number = number_of(is_wrapped ? member(item, "data") : item);
      if (!number) {
        return UnreadableField{is_list ? "a list of other things" : "of an unknown type"};
      }
      numbers.push_back(*number);
    }
    return Array{
        .shape = std::vector<int64_t>(is_list ? 1 : 0, std::ssize(numbers)),
        .bytes = {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(double)}};
  }

  ObservationMessage& message_;
};

ObservationMessage::ObservationMessage(std::string_view bytes) {
  SizeCheck check;
  size_t end = 0;
  if (!msgpack::parse(bytes.data(), bytes.size(), end, check) || end != bytes.size()) {
    fail("the message is not one whole msgpack value");
  }
  const auto refers_to_bytes = [](msgpack::type::object_type, size_t, void*) { return true; };
  const msgpack::object_handle root = msgpack::unpack(bytes.data(), bytes.size(), refers_to_bytes);
  if (root->type != msgpack::type::MAP) {
    fail("an observation must be a msgpack map");
  }
  Reader(*this).read_map(*root, "");
}

}  // namespace sloop::server::openpi
