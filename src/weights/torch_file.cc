#include "weights/torch_file.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/tensor.h"
#include "base/zip_archive.h"
#include "weights/pickle.h"

namespace sloop {
namespace {

constexpr std::string_view kRebuildTensor = "torch._utils._rebuild_tensor_v2";
constexpr std::string_view kRebuildParameter = "torch._utils._rebuild_parameter";
constexpr std::string_view kDoubleStorage = "torch.DoubleStorage";
constexpr std::string_view kFloatStorage = "torch.FloatStorage";
constexpr std::string_view kHalfStorage = "torch.HalfStorage";
constexpr std::string_view kBrainFloatStorage = "torch.BFloat16Storage";
constexpr std::array<std::string_view, 7> kTorchGlobals = {"collections.OrderedDict",
                                                           kRebuildTensor,
                                                           kRebuildParameter,
                                                           kDoubleStorage,
                                                           kFloatStorage,
                                                           kHalfStorage,
                                                           kBrainFloatStorage};
constexpr size_t kMostTorchAxes = 8;

std::vector<double> widen_storage(const std::string& bytes, std::string_view kind) {
  if (kind == kDoubleStorage) {
    std::vector<double> values(bytes.size() / sizeof(double));
    std::copy_n(bytes.data(), values.size() * sizeof(double),
                reinterpret_cast<char*>(values.data()));
    return values;
  }
  const ScalarType narrow = kind == kHalfStorage ? ScalarType::f16 : ScalarType::bf16;
  const ScalarType type = kind == kFloatStorage ? ScalarType::f32 : narrow;
  std::vector<double> values(bytes.size() / scalar_bytes(type));
  for (int64_t index = 0; index < std::ssize(values); ++index) {
    values[index] = load_scalar(bytes.data(), type, index);
  }
  return values;
}

class TorchReader {
 public:
  TorchReader(std::string_view bytes, const std::string& origin)
      : archive_(bytes, origin), origin_(origin) {}

  std::map<std::string, TorchTensor> read_dictionary() {
    // All members lie in one folder, which is named after the file as it was first saved.
    const std::vector<std::string> names = archive_.names();
    folder_ = names.empty() ? "" : names[0].substr(0, names[0].find('/') + 1);
    if (archive_.has(folder_ + "byteorder") &&
        archive_.read(folder_ + "byteorder", 8) != "little") {
      fail("{} was saved on a big-endian machine", origin_);
    }
    const std::string program = archive_.read(folder_ + "data.pkl", kMaxTorchPickleBytes);
    const Pickle pickle(program, kTorchGlobals, origin_);
    const std::vector<const Value*>& items = expect(pickle.root(), Kind::dictionary).items;
    std::map<std::string, TorchTensor> tensors;
    for (size_t index = 0; index < items.size(); index += 2) {
      const std::string_view name = expect(*items[index], Kind::text).text;
      spend(std::ssize(name));
      tensors[std::string(name)] = read_tensor(*items[index + 1]);
    }
    return tensors;
  }

 private:
  using Value = Pickle::Value;
  using Kind = Pickle::Kind;

  const Value& expect(const Value& value, Kind kind, size_t least_items = 0) const {
    if (value.kind != kind || value.items.size() < least_items) {
      fail("{} is not a dictionary from names to tensors", origin_);
    }
    return value;
  }

  // Of a call or a persistent reference.
  const std::vector<const Value*>& arguments(const Value& value, Kind kind, size_t least) const {
    return expect(*expect(value, kind).items[0], Kind::tuple, least).items;
  }

  void spend(int64_t values) {
    spent_ += values;
    if (spent_ > 2 * kMaxTorchValues) {
      fail("{} is over the limit of {} values", origin_, kMaxTorchValues);
    }
  }

  [[nodiscard]] std::vector<int64_t> sizes(const Value& tuple) const {
    std::vector<int64_t> result;
    for (const Value* item : expect(tuple, Kind::tuple).items) {
      result.push_back(expect(*item, Kind::integer).integer);
      if (result.back() < 0 || result.back() > kMaxTorchValues || result.size() > kMostTorchAxes) {
        fail("{} has a tensor over the limit of {} values on {} axes", origin_, kMaxTorchValues,
             kMostTorchAxes);
      }
    }
    return result;
  }

  // The reference is ("storage", its class, its member's name, its device, its size).
  const std::vector<double>& read_storage(const Value& reference) {
    const std::vector<const Value*>& parts = arguments(reference, Kind::persistent, 3);
    const std::string_view kind = expect(*parts[1], Kind::global).text;
    const std::string key(expect(*parts[2], Kind::text).text.substr(0, 100));
    if (!kind.ends_with("Storage")) {
      fail("{} has a tensor whose storage is {}", origin_, kind);
    }
    if (!storages_.contains(key)) {
      storages_[key] = widen_storage(
          archive_.read(folder_ + "data/" + key, kMaxTorchValues * sizeof(double)), kind);
      spend(std::ssize(storages_[key]));
    }
    return storages_[key];
  }

  // The arguments are a storage, an offset, a shape and strides.
  TorchTensor read_tensor(const Value& value) {
    const Value& call =
        value.text == kRebuildParameter ? *arguments(value, Kind::call, 1)[0] : value;
    const std::vector<const Value*>& parts = arguments(call, Kind::call, 4);
    const std::vector<double>& storage = read_storage(*parts[0]);
    const int64_t offset = expect(*parts[1], Kind::integer).integer;
    TorchTensor tensor{.shape = sizes(*parts[2])};
    const std::vector<int64_t> strides = sizes(*parts[3]);
    if (call.text != kRebuildTensor || strides.size() != tensor.shape.size()) {
      fail("{} has a damaged tensor", origin_);
    }
    int64_t count = 1;
    for (const int64_t size : tensor.shape) {
      count = std::min(count * size, 4 * kMaxTorchValues);
    }
    spend(count);
    for (int64_t index = 0; index < count; ++index) {
      int64_t place = offset;
      int64_t rest = index;
      for (size_t axis = strides.size(); axis-- > 0; rest /= tensor.shape[axis]) {
        place += rest % tensor.shape[axis] * strides[axis];
      }
      if (place < 0 || place >= std::ssize(storage)) {
        fail("{} has a tensor that reaches past its storage", origin_);
      }
      tensor.values.push_back(storage[place]);
    }
    return tensor;
  }

  ZipArchive archive_;
  const std::string& origin_;
  std::string folder_;
  std::map<std::string, std::vector<double>> storages_;
  int64_t spent_ = 0;  // Each value counts twice: in its storage, and in its tensor.
};

}  // namespace

std::map<std::string, TorchTensor> read_torch_file(std::string_view bytes,
                                                   const std::string& origin) {
  if (bytes.starts_with('\x80')) {
    fail("{} is in the format that PyTorch left with 1.6; load it there and save it again", origin);
  }
  return TorchReader(bytes, origin).read_dictionary();
}

}  // namespace sloop
