#include "models/pi05/runner.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "base/error.h"

namespace sloop {
namespace {

// The state's digits change the length of the text from call to call, but a recording has fixed
// rows. So a second sequence, which nothing reads, pads the text to a multiple of this.
constexpr int kTextRowMultiple = 32;
static_assert(kTextRowMultiple <= kPageTokens);

}  // namespace

Pi05Runner::Pi05Runner(Backend& backend, const Pi05Weights& weights,
                       std::optional<WeightFormat> format, const FlowSettings& settings)
    : backend_(backend),
      shape_(weights.shape),
      settings_(settings),
      limits_{.prompt_rows = std::max(padded_rows(settings.most_tokens), settings.horizon),
              .sequences = std::max(settings.views, 2),
              .outputs = 1,
              .context_tokens = sequence_pages() * kPageTokens},
      modulations_(
          compute_modulations(shape_, {*weights.source, shape_.time_mlp, shape_.expert.hidden,
                                       flow_times(settings.steps), settings.periods})),
      encoder_(backend, *weights.source, format, [this](ModelBuilder& builder) {
        return std::make_unique<Pi05>(shape_, modulations_, builder);
      }) {}

int Pi05Runner::padded_rows(int tokens) const {
  return view_rows() + round_up(tokens + 1, kTextRowMultiple);
}

int Pi05Runner::sequence_pages() const {
  return divide_up(view_rows() + settings_.most_tokens + settings_.horizon, kPageTokens);
}

// The padding has the one page after the sequence's.
size_t Pi05Runner::pool_bytes() const {
  return backend_.kv_page_bytes(shape_.heads, KvFormat::bf16) * (sequence_pages() + 1);
}

size_t Pi05Runner::bytes() const {
  const int float_rows = 2 * settings_.horizon + 2 + term_rows();
  return encoder_.bytes(limits_) + shape_.backbone.layers * pool_bytes() +
         DeviceTensor::bytes(backend_.activation_type(), view_rows(), shape_.patch_values()) +
         DeviceTensor::bytes(ScalarType::f32, float_rows, shape_.action_width) +
         sizeof(Row) * (settings_.horizon + limits_.prompt_rows);
}

void Pi05Runner::load(const LoadProgress& progress) {
  encoder_.load(limits_, progress);
  modulations_.clear();
  Pack pack(limits_);
  for (int view = 0; view < settings_.views; ++view) {
    pack.add(shape_.view_tokens(), Mask::bidirectional);
  }
  views_.emplace(encoder_.begin(pack));

  cache_memory_.resize(shape_.vision.layers);
  for (int layer = 0; layer < shape_.backbone.layers; ++layer) {
    cache_memory_.push_back(pools_.emplace_back(backend_, pool_bytes()).data());
  }
  const int pages = sequence_pages();
  caches_ = {.memory = cache_memory_, .page_count = pages + 1};
  std::vector<int32_t> table(size_t{2} * pages);
  std::iota(table.begin(), table.begin() + pages + 1, 0);
  page_table_ = DeviceArray<int32_t>(backend_, table);
  rows_ = DeviceArray<Row>(backend_, settings_.horizon + limits_.prompt_rows);
  segments_ = DeviceArray<Segment>(backend_, 3);

  const int width = shape_.action_width;
  patches_ = DeviceTensor(backend_, backend_.activation_type(), view_rows(), shape_.patch_values());
  actions_ = DeviceTensor(backend_, ScalarType::f32, settings_.horizon, width);
  velocity_ = DeviceTensor(backend_, ScalarType::f32, settings_.horizon, width);
  guided_terms_ = DeviceTensor(backend_, ScalarType::f32, term_rows(), width);
  step_lengths_ = DeviceTensor(backend_, ScalarType::f32, 2, width);
  std::vector lengths(width, -1 / static_cast<float>(settings_.steps));
  lengths.resize(size_t{2} * width, -kWarmStartTime);
  upload_tensor(backend_, step_lengths_.view(), lengths);
}

std::vector<float> Pi05Runner::run(const FlowInput& input) {
  upload_patches(input.pixels);
  upload_rows(input.tokens);
  upload_tensor(backend_, actions_.view(), input.start);
  Path path = input.is_warm ? Path::warm : Path::cold;
  if (input.guidance) {
    path = Path::guided;
    upload_tensor(backend_, guided_terms_.view(),
                  guided_step_terms(settings_.steps, *input.guidance));
  }
  const int prefix_rows = padded_rows(static_cast<int>(input.tokens.size()));
  Recording& recording = recordings_[{prefix_rows, path}];
  if (!recording) {
    recording = backend_.record([this, prefix_rows, path] { launch(prefix_rows, path); });
  }
  recording();
  return download_tensor(backend_, actions_.view());
}

void Pi05Runner::upload_patches(std::span<const float> pixels) {
  if (std::ssize(pixels) != int64_t{view_rows()} * shape_.patch_values()) {
    fail("{} values are not {} views of side {}", pixels.size(), settings_.views,
         shape_.image_side());
  }
  const size_t across = shape_.patches_across;
  const size_t side = shape_.patch_side;
  const size_t line_values = 3 * side;
  std::vector<float> patches;
  patches.reserve(pixels.size());
  for (int patch = 0; patch < view_rows(); ++patch) {
    for (size_t line = 0; line < side; ++line) {
      const size_t pixel_row = patch / across * side + line;
      const auto values = pixels.subspan((pixel_row * across + patch % across) * line_values);
      patches.insert(patches.end(), values.data(), values.data() + line_values);
    }
  }
  upload_tensor(backend_, patches_.view(), patches);
}

void Pi05Runner::upload_rows(std::span<const int32_t> tokens) {
  const auto is_unknown = [&](int32_t token) { return token < 0 || token >= shape_.vocabulary; };
  if (std::ssize(tokens) > settings_.most_tokens || std::ranges::any_of(tokens, is_unknown)) {
    fail("the text must be at most {} tokens, all of the model's {}", settings_.most_tokens,
         shape_.vocabulary);
  }
  const auto token_count = static_cast<int>(tokens.size());
  const int length = view_rows() + token_count;
  const std::array<Segment, 3> segments = {
      Segment{.row_count = settings_.horizon, .cached_tokens = length, .mask = Mask::bidirectional},
      Segment{.row_count = length, .mask = Mask::bidirectional},
      Segment{.first_row = length, .row_count = padded_rows(token_count) - length, .sequence = 1}};
  std::vector<Row> rows;
  for (const Segment& segment : segments) {
    for (int index = 0; index < segment.row_count; ++index) {
      const int32_t position = segment.cached_tokens + index;
      rows.push_back({.segment = segment.sequence, .positions = {position, position, position}});
    }
  }
  for (int index = 0; index < token_count; ++index) {
    rows[settings_.horizon + view_rows() + index].token = tokens[index];
  }
  rows_.upload(rows);
  segments_.upload(segments);
}

void Pi05Runner::launch(int prefix_rows, Path path) const {
  const int horizon = settings_.horizon;
  const Batch chunk{.shape = {.rows = horizon, .segments = 1, .longest_segment = horizon},
                    .rows = rows_.data(),
                    .segments = segments_.data(),
                    .page_table = page_table_.data(),
                    .pages_per_sequence = sequence_pages()};
  Batch prefix = chunk;
  prefix.shape = {.rows = prefix_rows, .segments = 2, .longest_segment = prefix_rows};
  prefix.rows += horizon;
  prefix.segments += 1;

  const Pi05& network = encoder_.network();
  const Pass pass{backend_, chunk, caches_, {}};
  network.observe(*views_, patches_.view(), pass.over(prefix));

  const Tensor& actions = actions_.view();
  const bool is_warm = path == Path::warm;
  for (int step = 0; step < (is_warm ? 1 : settings_.steps); ++step) {
    network.predict(pass, is_warm ? settings_.steps : step, actions, velocity_.view());
    Tensor gain = step_lengths_.view().slice_rows(is_warm ? 1 : 0, 1);
    if (path == Path::guided) {
      const auto term = [&](int index) {
        return guided_terms_.view().slice_rows((3 * step + index) * horizon, horizon);
      };
      backend_.multiply_add(
          {.input = actions, .factors = term(0), .addend = term(1), .output = actions});
      gain = term(2);
    }
    backend_.multiply_add(
        {.input = velocity_.view(), .factors = gain, .addend = actions, .output = actions});
  }
}

}  // namespace sloop
