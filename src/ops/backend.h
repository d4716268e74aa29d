#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "ops/attention.h"
#include "ops/delta_rule.h"
#include "ops/draft.h"
#include "ops/encoder.h"
#include "ops/experts.h"
#include "ops/linear.h"
#include "ops/logprobs.h"
#include "ops/mamba.h"
#include "ops/patches.h"
#include "ops/sample.h"
#include "ops/streams_geometry.h"
#include "weights/matrix_source.h"

namespace sloop {

class CopyLane;
class MemoryLimit;
class PrecisionPlan;
struct AddNormalized;
struct ApplyCurve;
struct AddNgrams;
struct HashNgrams;
struct MixStreams;
struct SelectKeys;
// Memory of one back end, aligned to 256 bytes. It must not outlive the back end.
using Buffer = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

// Runs a recorded series of ops again, on whatever their buffers now hold.
using Recording = std::function<void()>;

struct DeviceInfo {
  std::string kind;  // "cpu" or "cuda"
  std::string name;
  std::string detail;  // Threads and instruction set, or architecture and multiprocessors.
  std::string kernel_set;
  size_t total_bytes = 0;
  size_t free_bytes = 0;
  bool shares_host_memory = false;  // A CPU does, and so does the GPU of a Jetson.

  [[nodiscard]] bool is_cpu() const { return kind == "cpu"; }
};

// All that a back end must know of a model and its batches to size its scratch memory.
struct Workload {
  BatchLimits limits;
  int widest_input = 0;                 // The most columns of any matrix.
  int64_t most_rounded_q4_weights = 0;  // Of any q4 matrix that rounds its input.
  int vocabulary = 0;
  std::vector<AttentionGeometry> attention;
  KvFormat kv_format = KvFormat::bf16;
  std::vector<DeltaGeometry> delta;
  std::vector<MambaGeometry> mamba;
  std::vector<ExpertsGeometry> experts;
  std::vector<IndexGeometry> indexers;
  StreamsGeometry streams;  // A count of 0: there is one plain residual stream.
};

// A "case" is a kind of call, such as a matrix's shape with a number of rows. A back end may have
// several kernels for one, which all give the same bits. Both go by names that it makes up.
using KernelVariants = std::map<std::string, std::vector<std::string>>;
using KernelChoices = std::map<std::string, std::string>;

// A device: its memory, and a kernel for each op. Calls come from one thread at a time, take
// effect in order, and may return before they are done. No op allocates.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  [[nodiscard]] virtual DeviceInfo info() const = 0;
  // Streams through a large buffer and returns bytes per second.
  virtual double measure_read_rate() = 0;
  // Floating-point operations per second of its matrix units alone, or 0 if it has none.
  virtual double measure_product_rate() { return 0; }

  // For tuning. Names that it does not know are ignored, and recordings keep their kernels.
  [[nodiscard]] virtual KernelVariants kernel_variants(const Linear& /*op*/) const { return {}; }
  virtual void choose_kernels(const KernelChoices& /*choices*/) {}

  // For a network that has the device to itself and whose batches never vary. A result may then
  // depend on its batch's shape, which lets a few prompt rows spread over a whole GPU. Call it
  // before asking for any size.
  virtual void waive_batch_invariance() {}
  // Every network that is built for this back end from now on takes its precision from the plan.
  void follow(std::shared_ptr<PrecisionPlan> plan) { precision_plan_ = std::move(plan); }
  // Null if there is none.
  [[nodiscard]] PrecisionPlan* precision_plan() const { return precision_plan_.get(); }

  // The process keeps to the limit for as long as this back end lives.
  void obey(std::shared_ptr<const MemoryLimit> limit) { memory_limit_ = std::move(limit); }

  // Memory. A new buffer holds zeros.
  virtual Buffer allocate(size_t bytes) = 0;
  // `source` may be reused as soon as this returns.
  virtual void upload(void* destination, std::span<const std::byte> source) = 0;
  // Waits for all earlier work.
  virtual void download(std::span<std::byte> destination, const void* source) = 0;
  // Within the back end's memory. The two ranges do not overlap.
  virtual void copy(void* destination, const void* source, size_t bytes) = 0;
  virtual void synchronize() = 0;
  // Null if the host can read and write the back end's memory as its own.
  virtual std::shared_ptr<CopyLane> open_lane() { return nullptr; }
  // Quantises and packs. The source's memory may go once this returns.
  virtual std::unique_ptr<Matrix> load_matrix(const MatrixSource& source) = 0;

  // Sizes, known before anything is allocated.
  [[nodiscard]] virtual ScalarType activation_type() const = 0;
  [[nodiscard]] virtual size_t matrix_bytes(const MatrixSource& source) const = 0;
  [[nodiscard]] virtual size_t kv_page_bytes(const AttentionGeometry& geometry,
                                             KvFormat format) const = 0;
  [[nodiscard]] virtual size_t delta_state_bytes(const DeltaGeometry& geometry) const = 0;
  [[nodiscard]] virtual size_t delta_log_bytes(const DeltaGeometry& geometry) const = 0;
  [[nodiscard]] virtual size_t mamba_state_bytes(const MambaGeometry& geometry) const = 0;
  [[nodiscard]] virtual size_t mamba_log_bytes(const MambaGeometry& geometry) const = 0;
  [[nodiscard]] virtual size_t scratch_bytes(const Workload& workload) const = 0;
  // Call before the first op. Growing the scratch memory voids earlier recordings.
  virtual void reserve_scratch(const Workload& workload) = 0;

  // The ops. Each contract stands with its argument.
  virtual void embed(const Embed& op) = 0;
  virtual void linear(const Linear& op) = 0;
  virtual void attention(const Attention& op) = 0;
  virtual void delta_rule(const DeltaRule& op) = 0;
  virtual void commit_delta(const CommitDelta& op) = 0;
  virtual void mamba(const Mamba& op) = 0;
  virtual void commit_mamba(const CommitMamba& op) = 0;
  virtual void copy_rows(const CopyRows& op) = 0;
  virtual void join_hidden(const JoinHidden& op) = 0;
  virtual void carry_hidden(const CarryHidden& op) = 0;
  virtual void stage_drafts(const StageDrafts& op) = 0;
  virtual void experts(const Experts& op) = 0;
  virtual void mix_streams(const MixStreams& op) = 0;
  virtual void select_keys(const SelectKeys& op) = 0;
  virtual void hash_ngrams(const HashNgrams& op) = 0;
  virtual void add_ngrams(const AddNgrams& op) = 0;
  virtual void normalize(const Normalize& op) = 0;
  virtual void add_normalized(const AddNormalized& op) = 0;
  virtual void apply_curve(const ApplyCurve& op) = 0;
  virtual void gather_rows(const GatherRows& op) = 0;
  virtual void multiply_add(const MultiplyAdd& op) = 0;
  virtual void cut_patches(const CutPatches& op) = 0;
  virtual void pool(const Pool& op) = 0;
  virtual void select_outputs(const SelectOutputs& op) = 0;
  virtual void add_bias(const AddBias& op) = 0;
  virtual void sample(const Sample& op) = 0;
  virtual void logprobs(const Logprobs& op) = 0;

  // Takes its turn among the ops, in a recording too, and runs `work` on the calling thread. That
  // may download, upload and fail. The device idles meanwhile, so a step affords few of these.
  virtual void call_host(const std::function<void()>& work) { work(); }

  // Records the ops that `work` calls, without running them. `work` calls nothing else here, and
  // what it refers to must outlive the recording.
  virtual Recording record(std::function<void()> work) = 0;

 private:
  std::shared_ptr<PrecisionPlan> precision_plan_;
  std::shared_ptr<const MemoryLimit> memory_limit_;
};

}  // namespace sloop
