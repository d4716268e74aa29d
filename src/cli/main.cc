// The flags of every command. This is the only file that includes CLI11.

#include <fmt/format.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <charconv>
#include <csignal>
#include <iterator>
#include <limits>
#include <new>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/interrupt.h"
#include "cli/loading.h"
#include "cli/retrieval.h"
#include "models/shapes.h"

namespace sloop::cli {
namespace {

constexpr int kFailureStatus = 1;
constexpr int kUsageStatus = 2;
constexpr int kOutputClosedStatus = 128 + SIGPIPE;

constexpr int kMostTokens = 1 << 24;

struct Arguments {
  OpenOptions open;
  RunOptions run;
  ServiceOptions service;
  ServeOptions serve;
  BatchOptions batch;
  RetrievalFlags retrieval;
  LogitsOptions logits;
  EvalOptions eval;
  BenchOptions bench;
  int tuned_rows = 128;
  std::string package_folder;
  bool json = false;
  int exit_status = 0;
};

// Shows a flag with its value's name, and leaves its rules to the error that enforces them.
class HelpFormatter : public CLI::Formatter {
 public:
  HelpFormatter() { column_width(34); }

  std::string make_option_opts(const CLI::Option* option) const override {
    const bool required = option->get_required() && option->nonpositional();
    return " " + option->get_type_name() + (required ? " (required)" : "");
  }
};

template <typename Number>
struct Range {
  Number least;
  Number most;
};

// CLI11's own numbers would take "010" for eight, "-1" for a huge seed, and "nan" for in range.
template <typename Number, typename Target>
CLI::Option* add_number(CLI::App& command, const std::string& flag, Target& target,
                        Range<Number> range, const std::string& help) {
  constexpr bool kWhole = std::is_integral_v<Number>;
  const auto store = [&target, flag, range](const std::string& text) {
    Number value{};
    const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), value);
    const bool in_range = value >= range.least && value <= range.most;
    if (problem != std::errc() || *end != '\0' || !in_range) {
      throw CLI::ValidationError(fmt::format("{} must be a {}number from {} to {}, not \"{}\"",
                                             flag, kWhole ? "whole " : "", range.least, range.most,
                                             text));
    }
    target = value;
  };
  return command.add_option_function<std::string>(flag, store, help)->type_name(kWhole ? "N" : "X");
}

// CLI11 takes a positional "[a, b]" for two, unless something follows the bracket. No argument can
// hold this.
constexpr char kGuard = '\0';

std::string without_guard(const std::string& word) {
  return word.substr(0, word.find(kGuard));
}

template <typename Target>
CLI::Option* add_text(CLI::App& command, const std::string& flag, const std::string& type,
                      Target& target, const std::string& help) {
  const auto store = [&target](const std::string& text) { target = without_guard(text); };
  return command.add_option_function<std::string>(flag, store, help)->type_name(type);
}

void add_list(CLI::App& command, const std::string& flag, const std::string& type,
              std::vector<std::string>& target, const std::string& help) {
  command.add_option(flag, target, help)->type_name(type)->allow_extra_args(false);
}

template <typename Value>
using Choices = std::vector<std::pair<std::string_view, Value>>;

template <typename Value, typename... Enumerator>
Choices<Value> named(Enumerator... values) {
  return {{name_of(values), values}...};
}

template <typename Value>
CLI::Option* add_choice(CLI::App& command, const std::string& flag, Value& target,
                        const Choices<Value>& choices, const std::string& help) {
  std::string names;
  for (const auto& choice : choices) {
    names += fmt::format("{}{}", names.empty() ? "" : "|", choice.first);
  }
  const auto store = [&target, flag, choices, names](const std::string& text) {
    for (const auto& [name, value] : choices) {
      if (name == CLI::detail::to_lower(text)) {
        target = value;
        return;
      }
    }
    throw CLI::ValidationError(fmt::format("{} must be {}, not \"{}\"", flag, names, text));
  };
  return command.add_option_function<std::string>(flag, store, help)->type_name(names);
}

Choices<std::optional<WeightFormat>> weight_formats() {
  auto formats =
      named<std::optional<WeightFormat>>(WeightFormat::q4, WeightFormat::q8, WeightFormat::bf16);
  formats.emplace(formats.begin(), "auto", std::nullopt);
  return formats;
}

void add_model_name(CLI::App& command, OpenOptions& options) {
  add_text(command, "MODEL", "", options.model,
           "A folder, a GGUF file, or a hub name: OWNER/NAME[:TAG][@REVISION]")
      ->required();
}

// The words after the model's name.
CLI::Option* add_words(CLI::App& command, const std::string& name, std::vector<std::string>& target,
                       const std::string& help) {
  const auto store = [&target](const CLI::results_t& words) {
    std::ranges::transform(words, std::back_inserter(target), without_guard);
    return true;
  };
  return command.add_option(name, store, help)->type_name("")->expected(1, -1)->allow_extra_args();
}

void add_device_flags(CLI::App& command, BackendOptions& options) {
  add_choice(command, "--device", options.device,
             {{"auto", "auto"}, {"cuda", "cuda"}, {"cpu", "cpu"}},
             "Where to run; auto takes a GPU if one works");
  add_number<int>(command, "--threads", options.threads, {1, 1024},
                  "CPU threads (one for each physical core)");
  add_text(command, "--kernels", "SET", options.kernels,
           "A kernel set that `sloop devices` lists (the fastest)");
}

// For a command whose model is no chat model.
void add_task_flags(CLI::App& command, OpenOptions& options) {
  add_model_name(command, options);
  command.option_defaults()->group("Model");
  add_device_flags(command, options.backend);
  add_choice(command, "--weights", options.format, weight_formats(),
             "Quantise on load; auto is bf16, or a quantised checkpoint as stored");
  add_number<int>(command, "--max-context", options.engine.context_tokens, {1, kMostTokens},
                  "Tokens in one input (what the model advises, up to 8192)");
  add_number<int>(command, "--max-batch-tokens", options.engine.prompt_rows, {1, 1 << 16},
                  "Tokens in one batch (GPU 16384, CPU 1024)");
  command.add_flag("--random-weights", options.random_weights, "Make up the weights");
}

void add_weight_flags(CLI::App& command, OpenOptions& options) {
  add_model_name(command, options);
  command.option_defaults()->group("Model");
  add_device_flags(command, options.backend);
  add_choice(command, "--weights", options.format, weight_formats(),
             "Round on load; auto keeps a quantised or GGUF model, else q4 (q8 below 2B)");
  add_text(command, "--calibration-text", "FILE", options.calibration_file,
           "Run this text first, and round to q4 by what it shows");
  CLI::Option* random_weights =
      command.add_flag("--random-weights", options.random_weights,
                       "Make up the weights; MODEL may then be a config file or a shape");
  add_choice(command, "--random-mix", options.random_mix,
             {{"bf16", RandomMix::bf16},
              {"q4_k_m", RandomMix::q4_k_m},
              {"nvfp4", RandomMix::nvfp4},
              {"fp8", RandomMix::fp8}},
             "Store random weights as such a checkpoint does (bf16)")
      ->needs(random_weights);
  command.footer(
      fmt::format("Shapes for --random-weights: {}", fmt::join(built_in_shapes(), ", ")));
}

void add_speculation_flags(CLI::App& command, OpenOptions& options, SpeculationMode usual) {
  using enum SpeculationMode;
  SpeculationOptions& speculation = options.engine.speculation;
  // The commands share their options, so only the one that runs may set its default.
  command.preparse_callback([&speculation, usual](size_t) { speculation.mode = usual; });
  command.option_defaults()->group("Speculation (never changes the answer)");
  add_choice(command, "--spec", speculation.mode,
             named<SpeculationMode>(automatic, off, mtp, lookup, dflash),
             fmt::format("Who drafts tokens; auto drafts where it pays ({})", name_of(usual)));
  add_text(command, "--draft-model", "MODEL", options.draft_model,
           "A DFlash or DSpark checkpoint that was made for MODEL");
  add_number<int>(command, "--max-drafts", speculation.mtp_drafts, {1, kMaxMtpDrafts},
                  "MTP's drafts in one round (auto 7, mtp 3)");
  add_number<int>(command, "--max-speculative-tokens", speculation.rows, {1, kMaxSpeculativeRows},
                  "Rows in one step that has drafts (GPU 128, CPU 32)");
  add_choice(command, "--draft-vocabulary", speculation.vocabulary,
             {{"auto", DraftVocabulary::automatic},
              {"common", DraftVocabulary::common},
              {"whole", DraftVocabulary::whole}},
             "The tokens that MTP may draft; common suits English and code (auto)");
}

void add_tokenizer_flag(CLI::App& command, OpenOptions& options) {
  add_text(command, "--tokenizer", "MODEL", options.tokenizer,
           "Take the tokenizer, template and stop tokens from this checkpoint");
}

void add_model_flags(CLI::App& command, OpenOptions& options) {
  add_weight_flags(command, options);
  add_choice(command, "--kv", options.engine.kv_format,
             named<KvFormat>(KvFormat::bf16, KvFormat::int8),
             "How attention keys and values are stored (bf16)");
  add_choice(command, "--cuda-graph", options.engine.graph_mode,
             named<GraphMode>(GraphMode::decode, GraphMode::full, GraphMode::off),
             "Which steps are recorded and replayed (decode)");
  add_number<int>(command, "--max-context", options.engine.context_tokens, {1, kMostTokens},
                  "Tokens in one sequence (the model's own, or what fits)");
  add_number<int>(command, "--max-batch-tokens", options.engine.prompt_rows, {1, 1 << 16},
                  "Prompt tokens in one step (GPU 4096, CPU 256)");
}

void add_sampling_flags(CLI::App& command, SamplingFlags& flags) {
  command.option_defaults()->group("Sampling (defaults come from the checkpoint)");
  add_number<float>(command, "--temperature", flags.temperature, {0, 100},
                    "0 always takes the likeliest token");
  add_number<int32_t>(command, "--top-k", flags.top_k, {0, kMostTokens},
                      "Keep the N likeliest tokens; 0 keeps all");
  add_number<float>(command, "--top-p", flags.top_p, {0, 1},
                    "Keep the likeliest tokens that add up to this share");
  add_number<float>(command, "--min-p", flags.min_p, {0, 1},
                    "Keep tokens at least X times as likely as the best");
  add_number<float>(command, "--presence-penalty", flags.presence_penalty, {-100, 100},
                    "Taken from the logit of a token that the reply has");
  add_number<float>(command, "--frequency-penalty", flags.frequency_penalty, {-100, 100},
                    "The same, for each time that the reply has it");
  add_number<float>(command, "--repetition-penalty", flags.repetition_penalty, {0.01F, 100},
                    "Weakens tokens of the prompt and the reply; 1 is off");
  add_number<uint64_t>(command, "--seed", flags.seed, {0, std::numeric_limits<uint64_t>::max()},
                       "The same seed gives the same reply (a new one each run)");
}

void add_run(CLI::App& app, Arguments& arguments) {
  CLI::App& command = *app.add_subcommand("run", "Answer a prompt, or chat if none is given");
  RunOptions& options = arguments.run;
  CLI::Option* prompt = add_text(command, "--prompt", "TEXT", options.prompt, "What to answer");
  CLI::Option* prompt_file = add_text(command, "--prompt-file", "FILE", options.prompt_file,
                                      "The prompt as a file; - is stdin");
  CLI::Option* messages = add_text(command, "--messages", "FILE", options.messages_file,
                                   "A conversation as OpenAI-style JSON; - is stdin");
  prompt->excludes(prompt_file)->excludes(messages);
  prompt_file->excludes(messages);
  add_text(command, "--system", "TEXT", options.system, "A system message");
  CLI::Option* json = command.add_flag("--json", options.json, "Answer with a JSON object");
  add_text(command, "--json-schema", "FILE", options.schema_file,
           "Answer with JSON that fits this schema")
      ->excludes(json);
  add_text(command, "--tool-choice", "CHOICE", options.tool_choice,
           "For the tools of --messages: auto, none, required or a name (auto)")
      ->needs(messages);
  add_number<int>(command, "--max-tokens", options.max_tokens, {1, std::numeric_limits<int>::max()},
                  "The longest reply, reasoning included (no limit)");
  CLI::Option* no_think = command.add_flag_callback(
      "--no-think", [&options] { options.thinking = Thinking::off; }, "Answer without reasoning");
  command
      .add_flag_callback(
          "--think", [&options] { options.thinking = Thinking::on; }, "Reason before answering")
      ->excludes(no_think);
  add_sampling_flags(command, options.sampling);
  add_tokenizer_flag(command, arguments.open);
  add_speculation_flags(command, arguments.open, SpeculationMode::automatic);
  add_model_flags(command, arguments.open);
  command.callback([&] { arguments.exit_status = run(arguments.open, arguments.run); });
}

void add_service_flags(CLI::App& command, Arguments& arguments) {
  ServiceOptions& options = arguments.service;
  ServingOptions& serving = options.serving;
  command.option_defaults()->group("Requests");
  add_list(command, "--served-name", "NAME", options.served_names,
           "A model's name in the API; repeat it for each in turn (MODEL)");
  add_text(command, "--default-request-params", "JSON", options.default_request_params,
           "Fields for the requests that lack them");
  add_number<int>(command, "--max-active-requests", serving.active_requests,
                  {1, kMaxActiveRequests}, "Requests that run at once (what suits the device)");
  add_number<int>(command, "--prefill-budget-ms", serving.prefill_budget_ms, {1, 600'000},
                  "How long prompts may hold up running replies (200)");

  command.option_defaults()->group("Prefix cache");
  add_number<size_t>(command, "--prefix-cache-mib", options.prefix_cache_mib, {0, 1 << 24},
                     "Its device memory; 0 turns it off (all that is idle)");
  add_number<size_t>(command, "--cache-host-mib", options.cache.host_mib, {0, 1 << 24},
                     "Its host memory (GPU: what suits the machine; CPU: 0)");
  CLI::Option* folder = add_text(command, "--cache-dir", "DIR", options.cache.folder,
                                 "Also keep it on disk, where it survives a restart");
  add_number<size_t>(command, "--cache-disk-mib", options.cache.disk_mib, {1, 1 << 30},
                     "The most that it keeps there (32768)")
      ->needs(folder);
  command.add_flag("--reproducible", serving.reproducible,
                   "Never let a reply depend on earlier requests");
  add_tokenizer_flag(command, arguments.open);
  add_speculation_flags(command, arguments.open, SpeculationMode::automatic);
  add_model_flags(command, arguments.open);
  add_words(command, "MORE", options.more_models,
            "Further models, such as an embedder; TASK=MODEL states what one is for");
}

void add_serve(CLI::App& app, Arguments& arguments) {
  constexpr int kDaySeconds = 24 * 60 * 60;
  CLI::App& command = *app.add_subcommand("serve", "Answer the OpenAI API over HTTP");
  ServeOptions& options = arguments.serve;
  add_text(command, "--host", "H", options.host, "The IPv4 or IPv6 address (127.0.0.1)");
  add_number<int>(command, "--port", options.port, {0, 65535}, "0 takes any that is free (8088)");
  add_number<int>(command, "--max-queued-requests", arguments.service.serving.queued_requests,
                  {1, 1 << 16}, "Requests that may wait; the next gets a 429 (1024)");
  add_number<int>(command, "--drain-seconds", options.drain_seconds, {0, kDaySeconds},
                  "How long requests may run on after SIGTERM (30)");
  add_number<int>(command, "--client-timeout-seconds", options.client_timeout_seconds,
                  {1, kDaySeconds}, "How long a client may stall (60)");
  add_list(command, "--allow-origin", "URL", options.allowed_origins,
           "A web origin that may call the server, or *; repeatable");
  add_list(command, "--allow-host", "NAME", options.allowed_hosts,
           "A name for a server on loopback, or *; repeatable");
  add_service_flags(command, arguments);
  command.footer("With SLOOP_API_KEY set, every route but /health needs that key.\n" +
                 command.get_footer());
  command.callback([&] { serve(arguments.open, arguments.service, arguments.serve); });
}

void add_batch(CLI::App& app, Arguments& arguments) {
  CLI::App& command =
      *app.add_subcommand("batch", "Answer a file of requests; run it again to resume");
  BatchOptions& options = arguments.batch;
  add_text(command, "--input", "IN.jsonl", options.input_file, "OpenAI Batch requests, one a line")
      ->required();
  add_text(command, "--output", "OUT.jsonl", options.output_file, "Gets each answer as it finishes")
      ->required();
  add_service_flags(command, arguments);
  command.callback(
      [&] { arguments.exit_status = batch(arguments.open, arguments.service, arguments.batch); });
}

void add_embed(CLI::App& app, Arguments& arguments) {
  CLI::App& command = *app.add_subcommand("embed", "Print each text's embedding as a line of JSON");
  EmbedFlags& flags = arguments.retrieval.embed;
  add_text(command, "--file", "FILE", flags.texts.file, "A text on each line; - is stdin");
  CLI::Option* query = command.add_flag("--query", flags.query, "Use the model's query prompt");
  command.add_flag("--document", flags.document, "Use its document prompt")->excludes(query);
  add_text(command, "--prompt-name", "NAME", flags.prompt_name, "Use another of its prompts");
  add_text(command, "--instruction", "TEXT", flags.instruction, "What the queries are for (Qwen3)");
  add_number<int>(command, "--dimensions", flags.dimensions, {1, 1 << 16},
                  "Keep the first N values, at unit length");
  command.add_flag("--truncate", flags.truncate, "Cut a text that is too long");
  add_task_flags(command, arguments.open);
  add_words(command, "TEXT", flags.texts.words, "The texts; with none, the lines of stdin");
  command.callback([&] { embed(arguments.open, arguments.retrieval.embed); });
}

void add_rerank(CLI::App& app, Arguments& arguments) {
  CLI::App& command =
      *app.add_subcommand("rerank", "Order documents by their relevance to a query");
  RerankFlags& flags = arguments.retrieval.rerank;
  add_text(command, "--query", "TEXT", flags.query, "What is looked for")->required();
  add_text(command, "--file", "FILE", flags.documents.file, "A document on each line; - is stdin");
  add_text(command, "--instruction", "TEXT", flags.instruction, "What counts as relevant (Qwen3)");
  add_number<int>(command, "--top-n", flags.top, {1, std::numeric_limits<int>::max()},
                  "Print only the best N");
  command.add_flag("--json", arguments.json, "Print a line of JSON for each");
  add_task_flags(command, arguments.open);
  add_words(command, "DOCUMENT", flags.documents.words, "With none, the lines of stdin");
  command.callback([&] { rerank(arguments.open, arguments.retrieval.rerank, arguments.json); });
}

void add_decide(CLI::App& app, Arguments& arguments) {
  CLI::App& command = *app.add_subcommand("decide", "Give each of some candidates a probability");
  DecideFlags& flags = arguments.retrieval.decide;
  CLI::Option* prompt =
      add_text(command, "--prompt", "TEXT", flags.prompt, "What the decision is about (stdin)");
  add_text(command, "--prompt-file", "FILE", flags.prompt_file, "The prompt as a file")
      ->excludes(prompt);
  add_text(command, "--question", "TEXT", flags.question, "What is asked (which matches best)");
  command.add_flag("--json", arguments.json, "Print JSON");
  add_task_flags(command, arguments.open);
  add_words(command, "CANDIDATE", flags.candidates, "NAME, or \"NAME: DESCRIPTION\"")->required();
  command.callback([&] { decide(arguments.open, arguments.retrieval.decide, arguments.json); });
}

void add_pull(CLI::App& app, Arguments& arguments) {
  CLI::App& command = *app.add_subcommand(
      "pull", "Download a model into the Hugging Face cache and print its path");
  add_text(command, "NAME", "", arguments.open.model,
           "OWNER/NAME[:TAG][@REVISION]; a tag, such as Q4_K_M, picks a GGUF file")
      ->required();
  command.footer(
      "Resumes where it stopped. Obeys HF_HOME, HF_HUB_CACHE, HF_TOKEN and HF_ENDPOINT.");
  command.callback([&] { pull(arguments.open.model); });
}

void add_inspect(CLI::App& app, Arguments& arguments) {
  CLI::App& command = *app.add_subcommand(
      "inspect", "Show a model's family, formats, capabilities and need for memory");
  command.add_flag("--json", arguments.json, "Print JSON");
  add_speculation_flags(command, arguments.open, SpeculationMode::automatic);
  add_model_flags(command, arguments.open);
  command.callback([&] { inspect(arguments.open, arguments.json); });
}

void add_convert(CLI::App& app, Arguments& arguments) {
  CLI::App& command =
      *app.add_subcommand("convert", "Write a package, whose weights load without rounding");
  add_text(command, "--out", "DIR", arguments.package_folder, "A new or empty folder")->required();
  add_weight_flags(command, arguments.open);
  command.callback([&] { convert(arguments.open, arguments.package_folder); });
}

void add_validate(CLI::App& app, Arguments& arguments) {
  CLI::App& command =
      *app.add_subcommand("validate", "Check that a model is complete, and its checksums");
  add_model_name(command, arguments.open);
  command.callback([&] { validate(arguments.open.model); });
}

void add_logits(CLI::App& app, Arguments& arguments) {
  CLI::App& command =
      *app.add_subcommand("logits", "Write the logits at every position of some token ids");
  LogitsOptions& options = arguments.logits;
  add_text(command, "--ids", "1,2,3", options.ids, "The token ids; - reads them from stdin")
      ->required();
  add_text(command, "--out", "F.npy", options.output_file, "Gets float32 [positions, vocabulary]")
      ->required();
  add_number<int>(command, "--decode-last", options.decode_last, {0, kMostTokens},
                  "Send the last N positions through the decode path (0)");
  add_model_flags(command, arguments.open);
  command.callback([&] { logits(arguments.open, arguments.logits); });
}

void add_eval(CLI::App& app, Arguments& arguments) {
  CLI::App& command = *app.add_subcommand(
      "eval", "Measure perplexity on a text, and the divergence from a reference model");
  EvalOptions& options = arguments.eval;
  add_text(command, "--text", "FILE", options.text_file, "The text; - is stdin")->required();
  CLI::Option* reference = add_text(command, "--reference", "MODEL", options.reference,
                                    "Adds KL divergence and top-1 agreement");
  add_choice(command, "--reference-weights", options.reference_format, weight_formats(),
             "Its format (bf16)")
      ->needs(reference);
  add_number<int>(command, "--window", options.window, {2, kMostTokens},
                  "Tokens in each piece of the text (512)");
  add_number<int>(command, "--warm-up", options.warm_up, {0, kMostTokens},
                  "First positions of each that are not scored (half)");
  add_number<size_t>(command, "--max-windows", options.max_windows, {1, kMostTokens},
                     "Stop after N of them (the whole text)");
  command.add_flag("--decode", options.decode, "Score through the decode path, token by token");
  command.add_flag("--json", arguments.json, "Print JSON");
  add_model_flags(command, arguments.open);
  command.callback([&] { eval(arguments.open, arguments.eval, arguments.json); });
}

void add_tokenize(CLI::App& app, Arguments& arguments) {
  CLI::App& command = *app.add_subcommand(
      "tokenize", "Turn stdin into a JSON array of token ids, adding no special tokens");
  add_model_name(command, arguments.open);
  command.add_flag("--random-weights", arguments.open.random_weights,
                   "Use the tokenizer of random weights: each byte is its own id");
  command.callback([&] { tokenize(arguments.open.model, arguments.open.random_weights); });
}

void add_bench(CLI::App& app, Arguments& arguments) {
  CLI::App& command = *app.add_subcommand("bench", "Measure speed and memory");
  BenchOptions& options = arguments.bench;
  add_text(command, "--workloads", "LIST", options.workloads,
           "Such as prefill512,decode@8k,c8 (those that suit the device)");
  add_number<int>(command, "--runs", options.runs, {1, 1000},
                  "Timed runs after the warm-up; the median counts (3)");
  command.add_flag("--profile", options.profile, "Break each workload's time down by op");
  command.add_flag("--json", arguments.json, "Print JSON in place of the table");
  add_speculation_flags(command, arguments.open, SpeculationMode::off);
  add_model_flags(command, arguments.open);
  command.callback([&] { bench(arguments.open, arguments.bench, arguments.json); });
}

void add_tune(CLI::App& app, Arguments& arguments) {
  CLI::App& command =
      *app.add_subcommand("tune", "Time the kernel variants on this card, and keep the fastest");
  add_number<int>(command, "--max-rows", arguments.tuned_rows, {1, 256},
                  "The largest decode batch to tune for (128)");
  add_model_flags(command, arguments.open);
  command.callback([&] { tune(arguments.open, arguments.tuned_rows); });
}

void add_devices(CLI::App& app, Arguments& arguments) {
  CLI::App& command =
      *app.add_subcommand("devices", "List the devices, with their memory and kernel sets");
  command.add_flag("--json", arguments.json, "Print JSON");
  command.callback([&] { devices(arguments.json); });
}

// CLI11 takes the words last to first, and would give "--prompt=" the next word as its value.
std::vector<std::string> words_to_parse(int count, char** words) {
  const std::string_view command = count > 1 ? words[1] : "";
  const bool takes_texts = command == "embed" || command == "rerank" || command == "decide";
  std::vector<std::string> reversed;
  for (int index = count - 1; index > 0; --index) {
    std::string word = words[index];
    if (word == "--prompt=" || word == "--system=") {
      reversed.emplace_back();
      word.pop_back();
    }
    reversed.push_back(takes_texts && word.starts_with('[') ? word + kGuard : word);
  }
  return reversed;
}

int parse_and_run(int count, char** words) {
  CLI::App app("Sloop runs language models on one GPU, or on the CPU.", "sloop");
  app.formatter(std::make_shared<HelpFormatter>());
  app.set_version_flag("--version", "sloop " SLOOP_VERSION, "Print the version and exit");
  app.require_subcommand(0, 1);
  Arguments arguments;
  add_run(app, arguments);
  add_serve(app, arguments);
  add_batch(app, arguments);
  add_embed(app, arguments);
  add_rerank(app, arguments);
  add_decide(app, arguments);
  add_pull(app, arguments);
  add_inspect(app, arguments);
  add_convert(app, arguments);
  add_validate(app, arguments);
  add_logits(app, arguments);
  add_eval(app, arguments);
  add_tokenize(app, arguments);
  add_bench(app, arguments);
  add_tune(app, arguments);
  add_devices(app, arguments);
  try {
    app.parse(words_to_parse(count, words));
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    const auto commands = app.get_subcommands();
    write_notice(fmt::format("sloop: {} (see sloop {}--help)", error.what(),
                             commands.empty() ? "" : commands[0]->get_name() + " "));
    return kUsageStatus;
  }
  if (app.get_subcommands().empty()) {
    write_aside(app.help());
    return kUsageStatus;
  }
  return arguments.exit_status;
}

}  // namespace
}  // namespace sloop::cli

int main(int count, char** words) {
  namespace cli = sloop::cli;
  cli::handle_signals();
  try {
    return cli::parse_and_run(count, words);
  } catch (const cli::OutputClosed&) {
    return cli::kOutputClosedStatus;
  } catch (const std::bad_alloc&) {
    cli::write_notice("sloop: out of host memory");
  } catch (const std::exception& error) {
    cli::write_notice(fmt::format("sloop: {}", error.what()));
  }
  return cli::kFailureStatus;
}
