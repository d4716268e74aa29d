#include "server/openpi/dialogue.h"

#include <array>
#include <memory>
#include <msgpack/adaptor/string.hpp>
#include <msgpack/pack.hpp>
#include <msgpack/sbuffer.hpp>
#include <nlohmann/json.hpp>

#include "engine/stopwatch.h"
#include "server/openpi/message.h"

namespace sloop::server::openpi {
namespace {

using Packer = msgpack::packer<msgpack::sbuffer>;

void pack_binary(Packer& packer, std::string_view bytes) {
  packer.pack_bin(bytes.size()).pack_bin_body(bytes.data(), bytes.size());
}

Packer& pack_text(Packer& packer, std::string_view text) {
  return packer.pack_str(text.size()).pack_str_body(text.data(), text.size());
}

// With text keys, the client would hand back a dict.
void pack_matrix(Packer& packer, const std::vector<float>& values, size_t rows) {
  packer.pack_map(4);
  pack_binary(packer, "__ndarray__");
  packer.pack_true();
  pack_binary(packer, "data");
  pack_binary(packer,
              {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)});
  pack_binary(packer, "dtype");
  pack_text(packer, "<f4");
  pack_binary(packer, "shape");
  packer.pack_array(2).pack_uint64(rows).pack_uint64(values.size() / rows);
}

class Turns {
 public:
  explicit Turns(Policy& policy) : policy_(policy), episode_(policy.begin_episode()) {}

  std::string answer(std::string_view message) {
    const Stopwatch stopwatch;
    const ActionChunk chunk = policy_.infer(ObservationMessage(message).observation(), episode_);
    const size_t rows = policy_.contract().flow.horizon;

    msgpack::sbuffer reply;
    Packer packer(reply);
    packer.pack_map(5);
    pack_matrix(pack_text(packer, "actions"), chunk.actions, rows);
    pack_matrix(pack_text(packer, "normalized_actions"), chunk.normalized, rows);
    pack_text(packer, "prompt_tokens").pack_map(2);
    pack_text(packer, "used").pack_int(chunk.prompt_tokens);
    pack_text(packer, "dropped").pack_int(chunk.dropped_tokens);
    pack_text(packer, "policy_timing").pack_map(1);
    pack_text(packer, "infer_ms").pack_double(1000 * chunk.network_seconds);
    pack_text(packer, "server_timing").pack_map(previous_seconds_ ? 2 : 1);
    pack_text(packer, "infer_ms").pack_double(1000 * stopwatch.seconds());
    if (previous_seconds_) {
      pack_text(packer, "prev_total_ms").pack_double(1000 * *previous_seconds_);
    }
    previous_seconds_ = stopwatch.seconds();
    return {reply.data(), reply.size()};
  }

 private:
  Policy& policy_;
  Episode episode_;
  std::optional<double> previous_seconds_;
};

}  // namespace

nlohmann::ordered_json describe(const Policy& policy) {
  constexpr std::array kConventions = {"openpi", "lerobot", "early-lerobot"};
  constexpr std::array kOverlaps = {"off", "warm-start", "real-time"};
  const Contract& contract = policy.contract();
  const Pi05Shape& shape = policy.runner().shape();
  nlohmann::ordered_json metadata = {
      {"policy", "pi05"},
      {"weights", name_of(policy.runner().info().format)},
      {"random_weights", policy.has_random_weights()},
      {"conventions", kConventions.at(static_cast<size_t>(contract.conventions))},
      {"image_keys", contract.image_keys},
      {"image_side", shape.image_side()},
      {"state_keys", contract.state_keys},
      {"state_dim", contract.state.width()},
      {"state_normalization", contract.state.kind()},
      {"discrete_state", contract.writes_state},
      {"prompt_key", contract.prompt_key},
      {"action_horizon", contract.flow.horizon},
      {"action_dim", contract.actions.width()},
      {"action_normalization", contract.actions.kind()},
      {"delta_columns", contract.delta_columns},
      {"noise_shape", {contract.flow.horizon, shape.action_width}},
      {"flow_steps", contract.flow.steps},
      {"overlap", kOverlaps.at(static_cast<size_t>(contract.overlap))}};
  if (contract.adapts_aloha) {
    metadata["reset_pose"] = {0, -1.5, 1.5, 0, 0, 0};  // OpenPI's ALOHA client asks for it.
  }
  return metadata;
}

Dialogue open_dialogue(Policy& policy) {
  const std::vector<uint8_t> greeting = nlohmann::ordered_json::to_msgpack(describe(policy));
  return {.greeting = {greeting.begin(), greeting.end()},
          .answer = std::bind_front(&Turns::answer, std::make_shared<Turns>(policy))};
}

}  // namespace sloop::server::openpi
