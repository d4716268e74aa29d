// Runs a script of steps on a model with a drafter, for the Python tests.
//
//   draft_driver DEVICE KERNELS MODEL [DRAFT_MODEL] < script > logits
//
// Each line of the script is a step:
//   prompt SEQUENCE TOKEN...
//   round DRAFTS {SEQUENCE KEPT PENDING DRAFT...}...
// A round's drafts are dictated. It prints the F32 logits that they would have been drawn from, as
// [draft, sequence, vocabulary], then verifies them, and keeps the first KEPT rows.

#include <array>
#include <cstdio>
#include <iostream>
#include <sstream>
#include <string>
#include <vector>

#include "backends/factory.h"
#include "engine/cache_memory.h"
#include "tests/backends/harness.h"

namespace sloop::test {
namespace {

constexpr int kSequences = 3;
constexpr int kContextTokens = 5 * kPageTokens;
constexpr int kRows = kSequences * kMaxGeneratedSegmentRows;
constexpr BatchLimits kLimits = {.prompt_rows = kContextTokens,
                                 .generated_rows = kRows,
                                 .sequences = kSequences,
                                 .outputs = kRows,
                                 .context_tokens = kContextTokens,
                                 .tentative_rows = kRows};

class Driver {
 public:
  explicit Driver(Model& model)
      : model_(model),
        backend_(model.backend()),
        caches_(model,
                {.sequences = kSequences, .kv_pages = kSequences * kContextTokens / kPageTokens}) {
    model.load(kLimits, {});
    backend_.reserve_scratch(model.workload(kLimits));
  }

  void prompt(std::istream& line) {
    const int sequence = read(line);
    std::vector<int32_t> tokens;
    for (int32_t token = 0; line >> token;) {
      tokens.push_back(token);
    }
    const auto count = static_cast<int>(tokens.size());
    HostBatch host(RowRole::prompt, {continuation(sequence, count, count)}, kSequences,
                   kContextTokens);
    for (int row = 0; row < count; ++row) {
      host.rows[row].token = tokens[row];
    }
    const DeviceBatch batch(backend_, host);
    model_.forward(batch.view(), caches_.view());
    backend_.synchronize();
  }

  void round(std::istream& line) {
    const int drafts = read(line);
    std::vector<Segment> segments;
    std::vector<int32_t> kept;
    std::vector<std::vector<int32_t>> tokens(1 + drafts);
    for (int sequence = 0; line >> sequence;) {
      kept.push_back(read(line));
      segments.push_back(continuation(sequence, 1 + drafts, kept.back()));
      for (std::vector<int32_t>& place : tokens) {
        place.push_back(read(line));
      }
    }
    HostBatch host(RowRole::generated, segments, kSequences, kContextTokens);
    for (size_t index = 0; index < segments.size(); ++index) {
      host.rows[host.segments[index].first_row].token = tokens[0][index];
    }
    const DeviceBatch device_batch(backend_, host);
    const DeviceArray<Row> rows(backend_, host.rows);
    Batch batch = device_batch.view();
    batch.rows = rows.data();
    batch.shape.tentative = drafts > 0;
    if (drafts == 0) {
      model_.forward(batch, caches_.view());
      backend_.synchronize();
      return;
    }
    std::vector<int32_t> dictated;
    for (int draft = 1; draft <= drafts; ++draft) {
      dictated.insert(dictated.end(), tokens[draft].begin(), tokens[draft].end());
    }
    speculate(batch, rows.data(), dictated, kept);
  }

 private:
  static int read(std::istream& line) {
    int number = 0;
    line >> number;
    return number;
  }

  Segment continuation(int sequence, int rows, int kept) {
    const Segment segment{
        .row_count = rows, .sequence = sequence, .cached_tokens = lengths_.at(sequence)};
    lengths_[sequence] += kept;
    return segment;
  }

  // As one recording, so that on a GPU the kernels overlap as they do in the engine.
  void speculate(const Batch& batch, Row* rows, const std::vector<int32_t>& dictated,
                 const std::vector<int32_t>& kept) {
    const auto count = static_cast<int>(dictated.size());
    const DeviceArray<int32_t> device_dictated(backend_, dictated);
    const DeviceArray<int32_t> device_kept(backend_, kept);
    const DeviceTensor seen(backend_, ScalarType::f32, count, model_.info().vocabulary);
    const auto choose = [&](const Tensor& logits, int first, int32_t* chosen) {
      // Copying F32 keeps every bit, so it serves for tokens too.
      const auto as_row = [&](int32_t* data) {
        return Tensor{data, ScalarType::f32, 1, logits.rows, logits.rows};
      };
      backend_.copy_rows({logits, seen.view().slice_rows(first, logits.rows)});
      backend_.copy_rows({as_row(device_dictated.data() + first), as_row(chosen)});
    };
    const int segments = batch.shape.segments;
    const Recording recording = backend_.record([&] {
      model_.draft(
          batch, caches_.view(),
          {.rows = rows, .segments = segments, .drafts = count / segments, .choose = choose});
      model_.forward(batch, caches_.view());
      model_.commit(batch, caches_.view(), device_kept.data());
    });
    recording();
    const std::vector<float> logits = download_tensor(backend_, seen.view());
    std::fwrite(logits.data(), sizeof(float), logits.size(), stdout);
  }

  const Model& model_;
  Backend& backend_;
  CacheMemory caches_;
  std::array<int, kSequences> lengths_{};
};

void run(const std::vector<std::string>& arguments) {
  const auto backend =
      make_backend({.device = arguments.at(0), .threads = 1, .kernels = arguments.at(1)});
  const bool separate = arguments.size() > 3;
  Model model(*backend, {.source = arguments.at(2),
                         .format = WeightFormat::bf16,
                         .drafter = separate ? DrafterChoice::dflash : DrafterChoice::mtp,
                         .draft_model = separate ? arguments[3] : ""});
  Driver driver(model);
  for (std::string text; std::getline(std::cin, text);) {
    std::istringstream line(text);
    std::string verb;
    line >> verb;
    if (verb == "prompt") {
      driver.prompt(line);
    } else {
      driver.round(line);
    }
  }
}

}  // namespace
}  // namespace sloop::test

int main(int argument_count, char** arguments) {
  try {
    sloop::test::run({arguments + 1, arguments + argument_count});
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
