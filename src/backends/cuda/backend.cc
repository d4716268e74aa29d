#include "backends/cuda/backend.h"

#include <algorithm>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/attention/select_keys.h"
#include "backends/cuda/context.h"
#include "backends/cuda/delta/delta_rule.h"
#include "backends/cuda/draft.h"
#include "backends/cuda/encoder.h"
#include "backends/cuda/experts/experts.h"
#include "backends/cuda/lane.h"
#include "backends/cuda/linear/eight_bit/eight_bit.h"
#include "backends/cuda/linear/linear.h"
#include "backends/cuda/linear/load.h"
#include "backends/cuda/linear/variants.h"
#include "backends/cuda/mamba/mamba.h"
#include "backends/cuda/patches.h"
#include "backends/cuda/probe.h"
#include "backends/cuda/rowwise.h"
#include "backends/cuda/sample/logprobs.h"
#include "backends/cuda/sample/sample.h"
#include "backends/cuda/streams/streams.h"
#include "base/error.h"
#include "base/host.h"
#include "base/memory_limit.h"
#include "ops/banded_matrix.h"

namespace sloop::cuda {
namespace {

cudaDeviceProp device_properties() {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, 0), "reading the card's properties");
  return properties;
}

// What CUDA takes of the device for itself, once for the process. It tells only what all processes
// take together, and on a Jetson that includes the host's programs.
void count_context_once(const cudaDeviceProp& properties) {
  constexpr size_t kLeastBytes = size_t{128} << 20;
  constexpr size_t kMostBytesPerMultiprocessor = size_t{4} << 20;
  static std::once_flag counted;
  std::call_once(counted, [&] {
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    check(cudaMemGetInfo(&free_bytes, &total_bytes), "asking for free memory");
    const size_t most = kLeastBytes + properties.multiProcessorCount * kMostBytesPerMultiprocessor;
    count_device_bytes(static_cast<ptrdiff_t>(std::min(total_bytes - free_bytes, most)));
  });
}

template <typename Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(bool hopper) : properties_(device_properties()) {
    check(cudaStreamCreateWithFlags(&context_.stream, cudaStreamNonBlocking), "starting");
    stream_ = Owned<cudaStream_t>(context_.stream, cudaStreamDestroy);
    count_context_once(properties_);
    counters_ = allocate(kCounterCount * sizeof(uint32_t));
    context_.counters = reinterpret_cast<uint32_t*>(counters_.get());
    context_.multiprocessors = properties_.multiProcessorCount;
    context_.shared_bytes_per_block = static_cast<int>(properties_.sharedMemPerBlockOptin);
    context_.shared_bytes_per_multiprocessor =
        static_cast<int>(properties_.sharedMemPerMultiprocessor);
    context_.hopper = hopper;
    context_.dependent_launch = properties_.major >= 9;
  }

  [[nodiscard]] DeviceInfo info() const override {
    DeviceInfo info = {
        .kind = "cuda",
        .name = properties_.name,
        .detail = fmt::format("sm_{}{}, {} multiprocessors, {} kernels", properties_.major,
                              properties_.minor, context_.multiprocessors,
                              context_.hopper ? "hopper" : "portable"),
        .kernel_set = context_.hopper ? "hopper" : "portable",
        .shares_host_memory = properties_.integrated != 0};
    check(cudaMemGetInfo(&info.free_bytes, &info.total_bytes), "asking for free memory");
    if (info.shares_host_memory) {
      // CUDA counts file caches as used, though the kernel gives them up on demand.
      info.free_bytes = host_memory().free_bytes;
    }
    return info;
  }

  double measure_read_rate() override { return cuda::measure_read_rate(context_); }
  double measure_product_rate() override { return cuda::measure_product_rate(context_); }

  [[nodiscard]] KernelVariants kernel_variants(const Linear& op) const override {
    KernelVariants cases;
    for_each_band(op, [&](const Linear& band) { cases.merge(linear_variants(context_, band)); });
    return cases;
  }

  void choose_kernels(const KernelChoices& choices) override { context_.choices = choices; }
  void waive_batch_invariance() override { context_.batch_invariant = false; }

  Buffer allocate(size_t bytes) override { return cuda::allocate(bytes, context_.stream); }

  void upload(void* destination, std::span<const std::byte> source) override {
    // The driver stages pageable memory before it returns.
    check(cudaMemcpyAsync(destination, source.data(), source.size(), cudaMemcpyHostToDevice,
                          context_.stream),
          "copying to the card");
  }

  void download(std::span<std::byte> destination, const void* source) override {
    check(cudaMemcpyAsync(destination.data(), source, destination.size(), cudaMemcpyDeviceToHost,
                          context_.stream),
          "copying from the card");
    synchronize();
  }

  void copy(void* destination, const void* source, size_t bytes) override {
    check(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDeviceToDevice, context_.stream),
          "copying on the card");
  }

  void synchronize() override {
    loader_.reset();  // A load ends with this call, and its memory is not in any plan.
    check(cudaStreamSynchronize(context_.stream), "running kernels");
  }

  std::shared_ptr<CopyLane> open_lane() override { return cuda::open_lane(); }

  std::unique_ptr<Matrix> load_matrix(const MatrixSource& source) override {
    if (source.input_rounding.precision == Precision::fp8 && kernel_architecture() < 89) {
      fail(
          "FP8 needs sm_89 or later, and the {} runs code for sm_{}; a policy can use --precision "
          "int8",
          properties_.name, kernel_architecture());
    }
    if (!loader_) {
      loader_.emplace(context_);
    }
    return loader_->load(source);
  }

  [[nodiscard]] ScalarType activation_type() const override { return ScalarType::bf16; }

  [[nodiscard]] size_t matrix_bytes(const MatrixSource& source) const override {
    return cuda::matrix_bytes(source);
  }

  [[nodiscard]] size_t kv_page_bytes(const AttentionGeometry& geometry,
                                     KvFormat format) const override {
    return cuda::kv_page_bytes(geometry, format);
  }

  [[nodiscard]] size_t delta_state_bytes(const DeltaGeometry& geometry) const override {
    return cuda::delta_state_bytes(geometry);
  }

  [[nodiscard]] size_t delta_log_bytes(const DeltaGeometry& geometry) const override {
    return cuda::delta_log_bytes(geometry);
  }

  [[nodiscard]] size_t mamba_state_bytes(const MambaGeometry& geometry) const override {
    return cuda::mamba_state_bytes(geometry);
  }

  [[nodiscard]] size_t mamba_log_bytes(const MambaGeometry& geometry) const override {
    return cuda::mamba_log_bytes(geometry);
  }

  [[nodiscard]] size_t scratch_bytes(const Workload& workload) const override {
    return shared_scratch_bytes(workload) + unpacked_bytes(context_, workload);
  }

  void reserve_scratch(const Workload& workload) override {
    context_.has_experts |= !workload.experts.empty();
    grow(context_.scratch, context_.scratch_bytes, shared_scratch_bytes(workload));
    grow(context_.unpacked, context_.unpacked_bytes, unpacked_bytes(context_, workload));
  }

  void embed(const Embed& op) override { cuda::embed(context_, op); }
  void linear(const Linear& op) override {
    for_each_band(op, [this](const Linear& band) { cuda::linear(context_, band); });
  }
  void select_outputs(const SelectOutputs& op) override { cuda::select_outputs(context_, op); }

  void attention(const Attention& op) override { cuda::attention(context_, op); }

  void delta_rule(const DeltaRule& op) override { cuda::delta_rule(context_, op); }
  void commit_delta(const CommitDelta& op) override { cuda::commit_delta(context_, op); }

  void mamba(const Mamba& op) override { cuda::mamba(context_, op); }
  void commit_mamba(const CommitMamba& op) override { cuda::commit_mamba(context_, op); }

  void copy_rows(const CopyRows& op) override { cuda::copy_rows(context_, op); }
  void join_hidden(const JoinHidden& op) override { cuda::join_hidden(context_, op); }
  void carry_hidden(const CarryHidden& op) override { cuda::carry_hidden(context_, op); }
  void stage_drafts(const StageDrafts& op) override { cuda::stage_drafts(context_, op); }

  void experts(const Experts& op) override { cuda::experts(context_, op); }

  void mix_streams(const MixStreams& op) override { cuda::mix_streams(context_, op); }
  void select_keys(const SelectKeys& op) override { cuda::select_keys(context_, op); }
  void hash_ngrams(const HashNgrams& op) override { cuda::hash_ngrams(context_, op); }
  void add_ngrams(const AddNgrams& op) override { cuda::add_ngrams(context_, op); }

  void normalize(const Normalize& op) override { cuda::normalize(context_, op); }
  void add_normalized(const AddNormalized& op) override { cuda::add_normalized(context_, op); }
  void apply_curve(const ApplyCurve& op) override { cuda::apply_curve(context_, op); }
  void gather_rows(const GatherRows& op) override { cuda::gather_rows(context_, op); }
  void multiply_add(const MultiplyAdd& op) override { cuda::multiply_add(context_, op); }
  void cut_patches(const CutPatches& op) override { cuda::cut_patches(context_, op); }
  void pool(const Pool& op) override { cuda::pool(context_, op); }

  void sample(const Sample& op) override { cuda::sample(context_, op); }

  void add_bias(const AddBias& op) override { cuda::add_bias(context_, op); }

  void logprobs(const Logprobs& op) override { cuda::logprobs(context_, op); }

  void call_host(const std::function<void()>& work) override {
    if (recorded_ == nullptr) {
      return work();
    }
    end_graph();
    recorded_->push_back(work);
    begin_graph();
  }

  // A graph for each run of ops between calls to the host.
  Recording record(std::function<void()> work) override {
    std::vector<Recording> steps;
    begin_graph();
    recorded_ = &steps;
    try {
      work();
      end_graph();
    } catch (...) {
      recorded_ = nullptr;
      cudaGraph_t graph = nullptr;
      if (cudaStreamEndCapture(context_.stream, &graph) == cudaSuccess) {
        cudaGraphDestroy(graph);
      }
      cudaGetLastError();  // There may have been no capture to end.
      throw;
    }
    recorded_ = nullptr;
    return [steps = std::move(steps)] {
      for (const Recording& step : steps) {
        step();
      }
    };
  }

 private:
  [[nodiscard]] size_t shared_scratch_bytes(const Workload& workload) const {
    size_t bytes = linear_scratch_bytes(context_, workload);
    bytes = std::max(bytes, sample_scratch_bytes(workload.vocabulary, workload.limits));
    for (const AttentionGeometry& geometry : workload.attention) {
      bytes = std::max(bytes, attention_scratch_bytes(geometry, workload.limits));
      if (!workload.indexers.empty()) {
        bytes = std::max(bytes, sparse_attention_scratch_bytes(geometry, workload.limits));
      } else if (context_.hopper && !memory_limit()) {
        bytes =
            std::max(bytes, expanding_scratch_bytes(geometry, workload.limits, workload.kv_format));
      }
    }
    for (const DeltaGeometry& geometry : workload.delta) {
      bytes = std::max(bytes, delta_scratch_bytes(geometry, workload.limits));
    }
    for (const MambaGeometry& geometry : workload.mamba) {
      bytes = std::max(bytes, mamba_scratch_bytes(geometry, workload.limits));
    }
    for (const IndexGeometry& geometry : workload.indexers) {
      bytes = std::max(bytes, select_scratch_bytes(geometry, workload.limits));
    }
    if (workload.streams.count > 0) {
      bytes = std::max(bytes, streams_scratch_bytes(context_, workload.streams, workload.limits));
    }
    for (const ExpertsGeometry& geometry : workload.experts) {
      bytes = std::max(bytes, experts_scratch_bytes(geometry, workload.limits));
    }
    return bytes;
  }

  void grow(Buffer& buffer, size_t& bytes, size_t wanted_bytes) {
    if (wanted_bytes > bytes) {
      bytes = 0;
      buffer.reset();
      buffer = allocate(wanted_bytes);
      bytes = wanted_bytes;
    }
  }

  void begin_graph() const {
    // Relaxed, because a kernel's first launch also loads and configures it.
    check(cudaStreamBeginCapture(context_.stream, cudaStreamCaptureModeRelaxed),
          "recording a graph");
  }

  void end_graph() {
    cudaStream_t stream = context_.stream;
    cudaGraph_t captured = nullptr;
    check(cudaStreamEndCapture(stream, &captured), "recording a graph");
    const Owned<cudaGraph_t> graph(captured, cudaGraphDestroy);
    size_t nodes = 0;
    check(cudaGraphGetNodes(captured, nullptr, &nodes), "recording a graph");
    if (nodes == 0) {
      return;
    }
    cudaGraphExec_t handle = nullptr;
    check(cudaGraphInstantiate(&handle, captured), "preparing a graph");
    recorded_->emplace_back(
        [executable = Owned<cudaGraphExec_t>(handle, cudaGraphExecDestroy), stream] {
          check(cudaGraphLaunch(executable.get(), stream), "launching a graph");
        });
  }

  cudaDeviceProp properties_;
  Owned<cudaStream_t> stream_;
  Buffer counters_;
  std::optional<MatrixLoader> loader_;
  Context context_;
  std::vector<Recording>* recorded_ = nullptr;  // The steps so far, while record() runs.
};

}  // namespace

std::vector<std::string> kernel_sets() {
  int driver_version = 0;
  if (cudaDriverGetVersion(&driver_version) != cudaSuccess || driver_version == 0) {
    fail("no NVIDIA driver is installed");
  }
  int count = 0;
  check(cudaGetDeviceCount(&count), "looking for a card");
  const cudaDeviceProp properties = device_properties();
  check(cudaSetDevice(0), "opening the card");
  const int architecture = properties.major * 10 + properties.minor;
  if (architecture < 80) {
    fail("the {} is sm_{}, and Sloop needs sm_80 or later", properties.name, architecture);
  }
  if (kernel_architecture() == 0) {
    fail("this build has no code for the {}; configure it with -DSLOOP_CUDA_ARCHITECTURES={}",
         properties.name, architecture);
  }
  if (architecture == 90) {
    return {"hopper", "portable"};
  }
  return {"portable"};
}

std::unique_ptr<Backend> make_backend(const std::string& kernels) {
  return std::make_unique<CudaBackend>(kernels == "hopper");
}

}  // namespace sloop::cuda
