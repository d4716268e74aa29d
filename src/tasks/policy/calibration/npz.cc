#include "tasks/policy/calibration/npz.h"

#include <algorithm>
#include <charconv>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/printable.h"
#include "base/zip_archive.h"
#include "tasks/policy/numpy_field.h"

namespace sloop {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";
constexpr std::string_view kNpySuffix = ".npy";
constexpr size_t kMostNpyAxes = 8;

// An NPY file: the magic, a version, the header's length, the header as a Python dict, and the
// data.
class NpyFile {
 public:
  NpyFile(std::string_view bytes, std::string key) : key_(std::move(key)) {
    require(bytes.starts_with(kNpyMagic) && bytes.size() >= kNpyMagic.size() + 6);
    const char version = bytes[kNpyMagic.size()];
    require(version >= 1 && version <= 3);
    bytes.remove_prefix(kNpyMagic.size() + 2);
    const size_t length_bytes = version == 1 ? 2 : 4;
    size_t length = 0;
    for (size_t index = 0; index < length_bytes; ++index) {
      length |= size_t{static_cast<uint8_t>(bytes[index])} << 8 * index;
    }
    bytes.remove_prefix(length_bytes);
    require(length <= bytes.size());
    header_ = bytes.substr(0, length);
    data_ = bytes.substr(length);
  }

  [[nodiscard]] Field field() const {
    if (!after_key("descr").starts_with('\'')) {
      return UnreadableField{"an array of records"};
    }
    return numpy_field(key_, enclosed("descr", "''"), shape(), data_);
  }

  [[nodiscard]] bool is_column_major() const {
    return after_key("fortran_order").starts_with("True");
  }

 private:
  void require(bool condition) const {
    if (!condition) {
      fail("the array {} does not have NumPy's header", printable(key_));
    }
  }

  static std::string_view without_spaces(std::string_view text) {
    return text.substr(std::min(text.find_first_not_of(' '), text.size()));
  }

  [[nodiscard]] std::string_view after_key(std::string_view name) const {
    const std::string quoted = fmt::format("'{}':", name);
    const size_t start = header_.find(quoted);
    require(start != std::string_view::npos);
    return without_spaces(header_.substr(start + quoted.size()));
  }

  [[nodiscard]] std::string_view enclosed(std::string_view name, std::string_view ends) const {
    const std::string_view value = after_key(name);
    const size_t end = value.find(ends.back(), 1);
    require(value.starts_with(ends.front()) && end != std::string_view::npos);
    return value.substr(1, end - 1);
  }

  [[nodiscard]] std::vector<int64_t> shape() const {
    std::vector<int64_t> extents;
    for (std::string_view rest = enclosed("shape", "()"); !rest.empty();) {
      int32_t extent = 0;
      const auto [end, problem] = std::from_chars(rest.data(), rest.data() + rest.size(), extent);
      require(problem == std::errc() && extent >= 0 && extents.size() < kMostNpyAxes);
      extents.push_back(extent);
      rest.remove_prefix(end - rest.data());
      require(rest.empty() || rest.front() == ',');
      rest = without_spaces(rest.substr(rest.empty() ? 0 : 1));
    }
    return extents;
  }

  std::string key_;
  std::string_view header_;
  std::string_view data_;
};

// NumPy saves a transposed array with its first axis the fastest.
std::string in_row_major_order(const Array& array) {
  const int64_t width = element_bytes(array.type);
  std::string bytes(array.bytes.size(), '\0');
  for (int64_t stored = 0; stored < array.size(); ++stored) {
    int64_t rest = stored;
    int64_t place = 0;
    for (const int64_t extent : array.shape) {
      place = place * extent + rest % extent;
      rest /= extent;
    }
    array.bytes.copy(&bytes[place * width], width, stored * width);
  }
  return bytes;
}

}  // namespace

void read_npz(std::string_view bytes, const std::string& origin, SavedObservation& observation) {
  const ZipArchive archive(bytes, origin);
  const std::vector<std::string> names = archive.names();
  if (names.size() > kMostNpzArrays) {
    fail("an NPZ file may hold {} arrays, not {}", kMostNpzArrays, names.size());
  }
  size_t bytes_left = SavedObservation::kMostBytes;
  for (const std::string& name : names) {
    if (!name.ends_with(kNpySuffix)) {
      continue;
    }
    const std::string key = name.substr(0, name.size() - kNpySuffix.size());
    const std::string_view member = observation.keep(archive.read(name, bytes_left));
    bytes_left -= member.size();
    const NpyFile file(member, key);
    Field field = file.field();
    if (auto* array = std::get_if<Array>(&field); array != nullptr && file.is_column_major()) {
      array->bytes = observation.keep(in_row_major_order(*array));
    }
    observation.fields.add(key, std::move(field));
  }
}

}  // namespace sloop
