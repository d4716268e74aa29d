#include "weights/gguf/file.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <fstream>
#include <limits>
#include <utility>

#include "base/ascii.h"
#include "base/error.h"
#include "base/gguf_names.h"
#include "base/printable.h"
#include "weights/gguf/reader.h"

namespace sloop::gguf {
namespace {

constexpr std::string_view kMagic = "GGUF";
constexpr uint64_t kMaxTensors = 1 << 18;
constexpr uint32_t kMaxDimensions = 4;
constexpr int kUsualAlignment = 32;

struct PlainType {
  uint32_t id;
  std::string_view name;
  ScalarType scalar;
};
constexpr std::array kPlainTypes = {PlainType{0, "F32", ScalarType::f32},
                                    PlainType{1, "F16", ScalarType::f16},
                                    PlainType{30, "BF16", ScalarType::bf16}};

// Types that are only named, in errors.
constexpr auto kOtherTypes = std::to_array<std::pair<uint32_t, std::string_view>>(
    {{9, "Q8_1"},   {15, "Q8_K"},  {16, "IQ2_XXS"}, {17, "IQ2_XS"}, {18, "IQ3_XXS"},
     {19, "IQ1_S"}, {21, "IQ3_S"}, {22, "IQ2_S"},   {24, "I8"},     {25, "I16"},
     {26, "I32"},   {27, "I64"},   {28, "F64"},     {29, "IQ1_M"},  {34, "TQ1_0"},
     {35, "TQ2_0"}, {40, "NVFP4"}, {41, "Q1_0"},    {42, "Q2_0"},   {43, "F8_E4M3"}});

std::optional<TensorType> find_type(uint32_t id) {
  for (const PlainType& plain : kPlainTypes) {
    if (plain.id == id) {
      return TensorType{.scalar = plain.scalar, .block_bytes = scalar_bytes(plain.scalar)};
    }
  }
  for (const BlockType& block : block_types()) {
    if (block.id == id) {
      return TensorType{
          .encoding = block.encoding, .block_columns = block.columns, .block_bytes = block.bytes};
    }
  }
  return std::nullopt;
}

void read_signature(Reader& reader) {
  const std::span<const std::byte> magic = reader.take(kMagic.size());
  if (!std::ranges::equal(magic, std::as_bytes(std::span(kMagic)))) {
    fail("{} is not a GGUF file: it does not start with \"GGUF\"", reader.origin());
  }
  const auto version = reader.number<uint32_t>();
  if (version != 0 && (version & 0xffff) == 0) {
    fail("{} is big-endian; Sloop reads little-endian GGUF files", reader.origin());
  }
  if (version != 2 && version != 3) {
    fail("{} is of GGUF version {}; Sloop reads versions 2 and 3", reader.origin(), version);
  }
}

TensorEntry read_entry(Reader& reader) {
  TensorEntry entry{.name = reader.text(), .origin = reader.origin()};
  const auto dimensions = reader.number<uint32_t>();
  if (dimensions > kMaxDimensions) {
    fail("{}: tensor {} has {} dimensions, over the limit of {}", entry.origin,
         printable(entry.name), dimensions, kMaxDimensions);
  }
  entry.shape.resize(std::max(dimensions, 1U), 1);
  for (uint32_t index = dimensions; index-- > 0;) {
    const auto size = reader.number<uint64_t>();
    if (size == 0 || size > static_cast<uint64_t>(std::numeric_limits<int>::max())) {
      fail("{}: tensor {} has a dimension of size {}", entry.origin, printable(entry.name), size);
    }
    entry.shape[index] = static_cast<int64_t>(size);
  }
  entry.type_id = reader.number<uint32_t>();
  entry.type = find_type(entry.type_id);
  entry.offset = reader.number<uint64_t>();
  return entry;
}

// The largest number stands for any that would overflow.
uint64_t bytes_of(const TensorEntry& entry) {
  const TensorType& type = *entry.type;
  if (entry.shape.back() % type.block_columns != 0) {
    fail("{}: tensor {} has rows of {}, which its blocks of {} do not fill", entry.origin,
         printable(entry.name), entry.shape.back(), type.block_columns);
  }
  uint64_t bytes = entry.shape.back() / type.block_columns * type.block_bytes;
  for (size_t index = 0; index + 1 < entry.shape.size(); ++index) {
    if (__builtin_mul_overflow(bytes, entry.shape[index], &bytes)) {
      return std::numeric_limits<uint64_t>::max();
    }
  }
  return bytes;
}

// Gives each entry its bytes.
void place_entries(std::vector<TensorEntry>& entries, std::span<const std::byte> data,
                   size_t alignment) {
  std::ranges::sort(entries, {}, &TensorEntry::offset);
  uint64_t end = 0;
  for (TensorEntry& entry : entries) {
    const uint64_t offset = entry.offset;
    const uint64_t bytes = entry.type ? bytes_of(entry) : 0;
    if (offset > data.size() || bytes > data.size() - offset) {
      fail("{} is cut short or damaged: tensor {} has {} bytes from byte {} of data that has {}",
           entry.origin, printable(entry.name), bytes, offset, data.size());
    }
    if (offset % alignment != 0) {
      fail("{}: tensor {} starts at byte {}, which is no multiple of {}", entry.origin,
           printable(entry.name), offset, alignment);
    }
    if (offset < end) {
      fail("{}: tensor {} overlaps another", entry.origin, printable(entry.name));
    }
    entry.bytes = data.subspan(offset, bytes);
    end = offset + bytes;
  }
}

size_t read_alignment(const Metadata& metadata) {
  constexpr std::string_view kKey = "general.alignment";
  const auto alignment = static_cast<size_t>(metadata.integer(kKey).value_or(kUsualAlignment));
  if (!std::has_single_bit(alignment)) {
    metadata.refuse(kKey, fmt::format("is {}, but must be a power of two", alignment));
  }
  return alignment;
}

}  // namespace

const TensorType& TensorEntry::known_type() const {
  if (type) {
    return *type;
  }
  std::vector<std::string_view> known;
  known.reserve(kPlainTypes.size() + block_types().size());
  for (const PlainType& plain : kPlainTypes) {
    known.push_back(plain.name);
  }
  for (const BlockType& block : block_types()) {
    known.push_back(block.name);
  }
  const auto* other =
      std::ranges::find(kOtherTypes, type_id, [](const auto& pair) { return pair.first; });
  fail("{}: tensor {} has type {}; Sloop reads {}", origin, printable(name),
       other == kOtherTypes.end() ? fmt::format("number {}", type_id) : std::string(other->second),
       fmt::join(known, ", "));
}

Header read_header(std::span<const std::byte> bytes, std::string_view origin) {
  Reader reader(bytes, origin);
  read_signature(reader);
  const auto tensor_count = reader.number<uint64_t>();
  const auto key_count = reader.number<uint64_t>();
  if (tensor_count > kMaxTensors) {
    fail("{} has {} tensors, over the limit of {}", origin, tensor_count, kMaxTensors);
  }
  Header header{.metadata = Metadata(reader, key_count)};
  while (header.entries.size() < tensor_count) {
    header.entries.push_back(read_entry(reader));
  }
  header.alignment = read_alignment(header.metadata);
  header.data_start = round_up(reader.position(), header.alignment);
  return header;
}

bool is_gguf(const std::filesystem::path& path) {
  // A config may be a pipe, and that can be read only once.
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) {
    return false;
  }
  std::string magic(kMagic.size(), '\0');
  std::ifstream(path, std::ios::binary).read(magic.data(), std::ssize(magic));
  return magic == kMagic || lower_case(path.extension().string()) == ".gguf";
}

File::File(const std::filesystem::path& path) {
  // A folder's listing names the first split even where it is missing.
  std::error_code ignored;
  const int count = std::filesystem::exists(path, ignored) || gguf_splits(path).size() == 1
                        ? add_split(path).integer("split.count").value_or(1)
                        : static_cast<int>(gguf_splits(path).size());
  if (count > 1) {
    tensors_.clear();
    splits_.clear();
    add_all_splits(path, count);
  }
}

void File::add_all_splits(const std::string& path, int count) {
  const std::vector<std::string> paths = gguf_splits(path);
  if (std::ssize(paths) != count) {
    fail("{} is one of {} splits, so its name must end as NAME-00001-of-{:05}.gguf does", path,
         count, count);
  }
  for (int index = 0; index < count; ++index) {
    if (std::error_code ignored; !std::filesystem::exists(paths[index], ignored)) {
      fail("split {} of {} is missing: there is no {}", index + 1, count, paths[index]);
    }
    const Metadata& keys = add_split(paths[index]);
    if (keys.integer("split.no") != index || keys.integer("split.count") != count) {
      fail("{} is not split {} of {}, as its name says", paths[index], index + 1, count);
    }
  }
  const std::optional<int> stated = metadata().integer("split.tensors.count");
  if (stated && std::cmp_not_equal(*stated, tensors_.size())) {
    fail("the splits of {} hold {} tensors, but it calls for {}; they may be of different models",
         origin(), tensors_.size(), *stated);
  }
}

const Metadata& File::add_split(const std::string& path) {
  Split& split = splits_.emplace_back(Split{.path = path, .file = MappedFile(path)});
  Header header = read_header(split.file.bytes(), split.path);
  split.metadata = std::move(header.metadata);
  // A file with no tensors need not be padded.
  const size_t data_start = std::min(header.data_start, split.file.size());
  place_entries(header.entries, split.file.bytes().subspan(data_start), header.alignment);
  for (const TensorEntry& entry : header.entries) {
    if (!tensors_.emplace(entry.name, entry).second) {
      fail("{}: tensor {} is stored twice", path, printable(entry.name));
    }
  }
  return split.metadata;
}

const TensorEntry* File::find(std::string_view name) const {
  const auto tensor = tensors_.find(name);
  return tensor == tensors_.end() ? nullptr : &tensor->second;
}

std::vector<std::filesystem::path> File::paths() const {
  std::vector<std::filesystem::path> paths;
  paths.reserve(splits_.size());
  for (const Split& split : splits_) {
    paths.emplace_back(split.path);
  }
  return paths;
}

void File::drop_pages() const {
  for (const Split& split : splits_) {
    split.file.drop_pages();
  }
}

}  // namespace sloop::gguf
